import kubernetes_validate
import pytest
import yaml

from tests.support.manual import parse
from tests.support.shared import ROOT


@pytest.mark.parametrize("name", ["follower", "service", "job"])
def test_a_manifest_fits_the_schema_and_its_command_parses(name):
    resources = list(yaml.safe_load_all((ROOT / f"examples/kubernetes/{name}.yaml").read_text()))
    for resource in resources:
        kubernetes_validate.validate(resource, "1.33", strict=True)
    (container,) = resources[0]["spec"]["template"]["spec"]["containers"]
    parse(container["args"])
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(resources[0] | {"spec": {"replica": 1}}, "1.33", strict=True)
