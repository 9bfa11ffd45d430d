"""The `splade-os` command. Each verb imports what it needs only when it runs."""

import atexit
import gc
import logging
import sys
from importlib import import_module

import click

from splade_os.cli.logs import log_style, show_logs
from splade_os.errors import SpladeError

_VERBS = """adapt backfill dashboards demo distill encode evaluate expand explain index inspect local mine remove
search serve status switch template train tune"""
# These run for long enough that their log is read later.
_JOBS = ("adapt", "backfill", "distill", "encode", "index", "remove", "serve", "train")


def _skip_the_last_collection() -> None:
    # torch's compiler would list everything that was not collected as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> None:
        show_logs("plain")
        # Collecting during imports, and again at exit, is about a tenth of a quick search's time.
        gc.set_threshold(100_000)
        atexit.register(_skip_the_last_collection)
        try:
            super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (SpladeError, OSError) as error:
            logging.getLogger(__name__).error("%s", error)
            ctx.exit(1)
        except click.UsageError as error:
            if log_style() != "json":
                raise
            logging.getLogger(__name__).error("%s", error.format_message())
            ctx.exit(error.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="splade-os")
def main() -> None:
    """SPLADE ranking for a stock OpenSearch cluster.

    Example: splade-os backfill articles --text-field body
    """


_log_json = click.option(
    "--log-json",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    envvar="SPLADE_OS_LOG_JSON",
    show_envvar=True,
    callback=lambda _, __, wanted: show_logs("json" if wanted else "plain" if sys.stderr.isatty() else "stamped"),
    help="Log one JSON object a line.",
)

for _verb in _VERBS.split():
    _command = import_module(f"{__name__}.commands.{_verb}").command
    main.add_command(_log_json(_command) if _verb in _JOBS else _command)
