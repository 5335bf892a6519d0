"""The deployment's files and scripts. No cluster or Docker engine runs them here."""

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

from testkit.cli import binary, clean_environment
from testkit.process import run

REPOSITORY = Path(__file__).resolve().parents[2]
DEPLOY = REPOSITORY / "deploy"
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
    manual = (REPOSITORY / "docs/deployment.md").read_text()
    (text,) = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    shutil.copytree(DEPLOY / "kubernetes", tmp_path / "borrowser/deploy/kubernetes")
    overlay = tmp_path / "overlay"
    overlay.mkdir()
    (overlay / "kustomization.yaml").write_text(yaml.dump(yaml.safe_load(text)))

    for service in ("vault", "harness"):
        (container,) = pod(overlay, service)["spec"]["containers"]
        assert container["image"] == f"registry.example/borrowser-{service}:1"


def test_every_default_browser_can_fill_its_disk_limit():
    def gibibytes(size):
        return int(re.search(r"(\d+)(g|Gi)", size)[1])

    usage = run(binary("harness-svc"), "--help", env=clean_environment()).ok().stdout
    browsers, disk = (
        re.search(rf"{flag} .*?\[default: (\w+)\]", usage, re.DOTALL)[1]
        for flag in ("--max-browsers", "--sandbox-disk")
    )
    worst = (int(browsers) + 1) * gibibytes(disk)  # A login window may run beyond the limit.

    service = yaml.safe_load((REPOSITORY / "docker-compose.yml").read_text())["services"]["harness"]
    assert worst < gibibytes(service["shm_size"]) < gibibytes(service["mem_limit"])
    spec = pod("base", "harness")["spec"]
    (profiles,) = (each["emptyDir"] for each in spec["volumes"] if each["name"] == "profiles")
    memory = spec["containers"][0]["resources"]["limits"]["memory"]
    assert worst < gibibytes(profiles["sizeLimit"]) < gibibytes(memory)


def test_restored_secrets_are_kept_and_follow_a_new_redis_password(tmp_path):
    def make_secrets():
        for service in ("harness", "postgres", "redis", "vault"):
            (tmp_path / service).mkdir(exist_ok=True)
        env = {"PATH": f"{binary('vault-svc').parent}:{os.environ['PATH']}"}
        run(DEPLOY / "compose/make-secrets", "keys", tmp_path, env=env).ok()
        return {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.glob("*/*")}

    before = make_secrets()
    shutil.rmtree(tmp_path / "redis")
    after = make_secrets()

    assert after["vault/redis-url"] == f"redis://:{after['redis/password']}@redis\n"
    changed = {name for name in after if after[name] != before[name]}
    assert changed == {"redis/password", "redis/redis.conf", "vault/redis-url"}


def stub(path, code=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{code}\n")
    path.chmod(0o755)


def test_the_container_suite_leaves_a_users_prebuilt_programs_alone(tmp_path):
    for folder in ("scripts", "deploy"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    shutil.copy(REPOSITORY / ".dockerignore", tmp_path)
    (tmp_path / "integration").mkdir()
    for program in ("scripts/install-deploy.sh", ".venv/bin/pytest"):
        stub(tmp_path / program)
    stub(tmp_path / "bin/strip", 'echo debug > "$2"')
    show_context = 'for context; do :; done; cat "$context/target/prebuilt/vault-svc" >> built'
    stub(tmp_path / "bin/docker", f'[ "$1" = build ] || exit 0; {show_context}')

    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    run(tmp_path / "scripts/test-containers.sh", env=env).ok()

    assert (tmp_path / "built").read_text() == "debug\ndebug\n"
    assert not (tmp_path / "target").exists()


def test_with_no_dpkg_only_what_is_absent_is_missing(tmp_path):
    def in_shell(code):
        script = f"source '{REPOSITORY}/scripts/lib.sh'; {code}"
        return run(shutil.which("bash"), "-euc", script, env={"PATH": str(tmp_path)})

    install_go = 'need_go; apt_install "${missing[@]}"'
    for program in ("protoc", "protoc-gen-go", "protoc-gen-go-grpc"):
        stub(tmp_path / program)
    assert in_shell(install_go).stderr.endswith("try again: golang-go\n")
    stub(tmp_path / "go")
    in_shell(install_go).ok()

    assert "either micromamba, or grpcurl and kustomize" in in_shell("conda_install grpcurl").stderr


def test_git_ignores_the_secrets_that_the_manual_leaves_in_a_clone(tmp_path):
    secrets = [".env", "admin.token", "harness.secret", "master.keys.backup", "state.json"]
    shutil.copy(REPOSITORY / ".gitignore", tmp_path)
    run("git", "init", "--quiet", tmp_path).ok()

    ignored = run("git", "-C", tmp_path, "check-ignore", *secrets, "examples/state.json")

    assert ignored.stdout.split() == secrets
