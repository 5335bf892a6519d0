"""The Kubernetes manifests, as kustomize builds them. No cluster runs them here."""

import copy
import functools
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from kubernetes_validate.utils import ValidationError, validate

from testkit.process import run

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
OVERLAYS = ["istio", "linkerd"]
# The first release with user namespaces on by default, and the newest that has schemas.
VERSIONS = ["1.33", "1.37"]


@functools.cache
def build(overlay):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    kustomize = shutil.which("kustomize", path=path)
    assert kustomize, "kustomize is missing; run scripts/install-deploy.sh"
    built = run(kustomize, "build", DEPLOY / "kubernetes" / overlay).ok().stdout
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(built)}


def pod(overlay, service):
    return build(overlay)["Deployment", service]["spec"]["template"]


def settings(overlay, service):
    (container,) = pod(overlay, service)["spec"]["containers"]
    (source,) = container["envFrom"]
    shared = build(overlay)["ConfigMap", source["configMapRef"]["name"]]["data"]
    return shared | {each["name"]: each.get("value") for each in container["env"]}


@pytest.mark.parametrize("version", VERSIONS)
def test_every_resource_fits_its_schema(version):
    resources = {yaml.dump(each): each for name in OVERLAYS for each in build(name).values()}
    for resource in resources.values():
        if resource["kind"] == "PeerAuthentication":  # Istio's own kind: we have no schema for it.
            assert resource["spec"] == {"mtls": {"mode": "STRICT"}}
        else:
            assert validate(resource, version, strict=True) == version


@pytest.mark.parametrize("mistake", [{"procMounts": "Unmasked"}, {"runAsUser": "root"}])
def test_the_schemas_catch_a_mistake(mistake):
    deployment = copy.deepcopy(build("istio")["Deployment", "harness"])
    deployment["spec"]["template"]["spec"]["containers"][0]["securityContext"] |= mistake

    with pytest.raises(ValidationError):
        validate(deployment, VERSIONS[0], strict=True)


@pytest.mark.parametrize("service", ["vault", "harness"])
def test_what_a_schema_cannot_see(service):
    resources, template = build("base"), pod("base", service)
    labels, (container,) = template["metadata"]["labels"], template["spec"]["containers"]

    assert resources["Service", service]["spec"]["selector"] == labels
    assert resources["PodDisruptionBudget", service]["spec"]["selector"]["matchLabels"] == labels
    assert resources["NetworkPolicy", service]["spec"]["podSelector"]["matchLabels"] == labels
    targets = {port["targetPort"] for port in resources["Service", service]["spec"]["ports"]}
    assert targets == {port["name"] for port in container["ports"]}
    assert "privileged" not in container["securityContext"]
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}


@pytest.mark.parametrize("service", ["vault", "harness"])
def test_plain_tcp_is_allowed_only_under_a_mesh(service):
    assert "BORROWSER_MESH" not in settings("base", service)
    assert [settings(name, service)["BORROWSER_MESH"] for name in OVERLAYS] == ["true", "true"]
    assert pod("istio", service)["metadata"]["labels"]["sidecar.istio.io/inject"] == "true"
    assert pod("linkerd", service)["metadata"]["annotations"]["linkerd.io/inject"] == "enabled"


def test_the_manuals_overlay_replaces_both_images(tmp_path):
    manual = (DEPLOY.parent / "docs/deployment.md").read_text()
    (text,) = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    shutil.copytree(DEPLOY / "kubernetes", tmp_path / "borrowser/deploy/kubernetes")
    overlay = tmp_path / "overlay"
    overlay.mkdir()
    (overlay / "kustomization.yaml").write_text(yaml.dump(yaml.safe_load(text)))

    for service in ("vault", "harness"):
        (container,) = pod(overlay, service)["spec"]["containers"]
        assert container["image"] == f"registry.example/borrowser-{service}:1"
