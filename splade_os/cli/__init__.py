"""The `splade-os` command. Each verb imports what it needs only when it runs."""

import atexit
import gc
from importlib import import_module

import click

from splade_os.errors import SpladeError

_VERBS = """adapt backfill dashboards demo distill encode evaluate expand explain index inspect local mine remove
search serve status switch train tune"""


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> None:
        from splade_os.cli.terminal import printable, show_logs

        show_logs()
        # Collecting during imports, and again at exit, is about a tenth of a quick search's time.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        try:
            super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (SpladeError, OSError) as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="splade-os")
def main() -> None:
    """SPLADE ranking for a stock OpenSearch cluster.

    Example: splade-os backfill articles --text-field body
    """


for _verb in _VERBS.split():
    main.add_command(import_module(f"{__name__}.commands.{_verb}").command)
