"""`run -- podman run`, `check --image` and `attach`, on real containers and NVIDIA's real driver library."""

import json
import os
import re
import select
import shutil
import signal
import stat
from pathlib import Path

import pytest
from containers import WITH_DRIVER, wait_until
from harness import CLI, OLD_DRIVER, analyze, execute, words_of

NO_GPU = "no-gpu-on-machine"
IDLE = ["resident", "load=libcuda.so.1", "ready", "wait"]


def status_of(text):
    return dict(re.findall(r"^(Uid|Gid|Groups|CapEff|CapPrm|CapBnd|NoNewPrivs|Seccomp):(.*)$", text, re.M))


def test_container_that_dies_at_once(engine, tmp_path):
    command = ["podman", "run", "--rm", "--read-only", "--user=1234", *WITH_DRIVER, "plain", "sum"]
    plain = execute(command, engine.env)
    traced = engine.cudatrace(tmp_path, "run", "--", *command)
    assert (traced.result.returncode, traced.result.stdout) == (plain.returncode, plain.stdout) and plain.returncode
    assert f"error[{NO_GPU}]" in traced.result.stderr
    assert traced.report.cause["id"] == NO_GPU and "host-comparison" in traced.report.notes
    assert [(file.stat().st_uid, stat.S_IMODE(file.stat().st_mode)) for file in traced.files] == [(os.getuid(), 0o600)]
    assert not list((engine.path / "kits").iterdir())


@pytest.mark.parametrize(
    ("arguments", "prints"),
    [
        (["configured"], "pid 1\nLD_PRELOAD=/.cudatrace/libcudatrace.so:/lib/libown.so\n"),
        (["configured", "--rm", "-x"], "pid 1\n--rm\n-x\n"),
        (["--entrypoint", "resident", "configured"], ""),
        (['--entrypoint=["resident", "two words"]', "configured", "more"], "two words\nmore\n"),
        (["--entrypoint=", "-ie", "A=run", "-w/bin", "configured", "./resident", "env=A"], "A=run\n"),
    ],
)
def test_image_keeps_its_entrypoint_and_preload(engine, tmp_path, arguments, prints):
    traced = engine.cudatrace(tmp_path, "run", "podman", "--log-level", "error", "container", "run", "--rm", *arguments)
    assert (traced.result.returncode, traced.result.stdout) == (0, prints), traced.result.stderr
    assert traced.report.notes == ["gpu-not-requested"]


def test_root_directory_in_place_of_an_image(engine, tmp_path):
    traced = engine.cudatrace(tmp_path, "run", "podman", "run", "--rm", "--rootfs", engine.path / "glibc", "/bin/sum")
    assert traced.report.cause["id"] == "driver-not-found"


def test_musl_image_still_starts(engine, tmp_path):
    result = engine.cudatrace(tmp_path, "run", "podman", "run", "--rm", "musl", "resident", "pid", "exit=7").result
    assert (result.returncode, result.stdout) == (7, "pid 1\n")
    assert "this image is built on musl" in result.stderr


@pytest.mark.parametrize("image", ["plain", "musl"])
def test_missing_command_in_a_container(engine, tmp_path, image):
    result = engine.cudatrace(tmp_path, "run", "podman", "run", "--rm", image, "absent").result
    assert result.returncode == 127 and "cannot run absent" in result.stderr


def test_container_cannot_have_a_host_file_copied(engine, tmp_path):
    traced = engine.cudatrace(tmp_path, "run", "podman", "run", "--rm", "plain", "resident", "link=/etc/passwd")
    assert traced.result.stdout == "link 0\n"
    assert [file.name.split("-")[1] for file in tmp_path.iterdir()] == ["resident"]


def test_kept_container_can_start_again(engine, tmp_path):
    traced = engine.cudatrace(tmp_path, "run", "podman", "run", "--name=kept", "plain", "resident", "hello")
    assert "needs" in traced.result.stderr
    assert engine.podman("start", "--attach", "kept").stdout == "hello\n"


def test_detached_container(engine, tmp_path):
    traced = engine.cudatrace(tmp_path, "run", "podman", "run", "-d", *WITH_DRIVER, "plain", "sum")
    engine.podman("wait", traced.result.stdout.strip())
    hint = traced.result.stderr.split("To read its traces: cudatrace ")[1].split()
    assert execute([CLI, *hint]).stdout.startswith(f"error[{NO_GPU}]")


def test_signal_reaches_the_container(engine, tmp_path):
    """podman begins to pass signals on a moment after the container starts. Until then it ignores SIGUSR1."""
    command = ["podman", "run", "--rm", "plain", "resident", "ready", "await-nudge", "nudged", "wait"]
    with engine.popen(CLI, "run", "-o", tmp_path, *command) as launcher:

        def answers_a_nudge():
            launcher.send_signal(signal.SIGUSR1)
            return select.select([launcher.stdout], [], [], 0.2)[0]

        assert launcher.stdout.readline() == "ready\n"
        wait_until(answers_a_nudge)
        assert launcher.stdout.readline() == "nudged\n"
        launcher.terminate()
        assert launcher.wait(60) == signal.SIGTERM
    assert not list((engine.path / "kits").iterdir())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT], ids=lambda number: number.name)
def test_container_outlives_the_engines_client(engine, tmp_path, capfd, number):
    """The client exits with 0, dies of the signal, and exits with 2. None of that is the container's end."""
    options = ["--rm", "--name=left", "--sig-proxy=false"]
    command = ["podman", "run", *options, "plain", "resident", "ready", "await-nudge", "become=later"]
    with engine.popen(CLI, "run", "-o", tmp_path, *command) as launcher:
        assert launcher.stdout.readline() == "ready\n"
        launcher.send_signal(number)
        launcher.wait(60)

    os.kill(wait_until(lambda: engine.state("left")["Pid"]), signal.SIGUSR1)
    wait_until(lambda: "later" in engine.podman("logs", "left").stdout)
    assert engine.podman("logs", "left").stderr == ""
    assert "end-not-seen" in analyze(tmp_path).notes
    traces = capfd.readouterr().err.split("runs on. To read its traces: cudatrace analyze ")[1].strip()
    assert len(analyze(Path(traces)).json["processes"]) == 2


def test_untraced_container_outlives_the_engines_client(engine, tmp_path, capfd):
    command = ["podman", "run", "--rm", "--sig-proxy=false", "musl", "resident", "ready", "wait"]
    with engine.popen(CLI, "run", "-o", tmp_path, *command) as launcher:
        assert launcher.stdout.readline() == "ready\n"
        launcher.send_signal(signal.SIGHUP)
        assert launcher.wait(60) == -signal.SIGHUP
    assert "the container runs on" in capfd.readouterr().err


def test_killed_container_is_not_taken_for_running(engine, tmp_path):
    command = ["podman", "run", "--rm", "--name=killed", "plain", "resident", "ready", "wait"]
    with engine.popen(CLI, "run", "-o", tmp_path, *command) as launcher:
        assert launcher.stdout.readline() == "ready\n"
        os.kill(wait_until(lambda: engine.state("killed")["Pid"]), signal.SIGKILL)
        assert launcher.wait(60) == 128 + signal.SIGKILL
    assert "end-not-seen" not in analyze(tmp_path).notes
    assert not list((engine.path / "kits").iterdir())


def test_dockers_own_client(engine, tmp_path):
    """The engine behind it is podman's service."""
    if not shutil.which("docker"):
        pytest.skip("docker's client is not installed")
    socket = engine.path / "docker.sock"
    with engine.popen("podman", "system", "service", "--time=0", f"unix://{socket}"):
        wait_until(socket.exists)
        docker = ["docker", "-H", f"unix://{socket}"]
        options = ["--net", "none", "--ulimit", "nofile=1024", "--ulimit", "nproc=1024"]
        traced = engine.cudatrace(tmp_path / "run", "run", *docker, "run", "--rm", *options, "localhost/plain", "sum")
        assert traced.report.cause["id"] == "driver-not-found", traced.result.stderr
        engine.start("idle", *WITH_DRIVER, "plain", *IDLE)
        attached = engine.cudatrace(tmp_path / "attach", "attach", "--engine", " ".join(docker), "--container", "idle")
        assert attached.report.cause["id"] == NO_GPU


def test_container_started_by_a_script_is_pointed_out(engine, tmp_path):
    traced = engine.cudatrace(tmp_path, "run", "sh", "-c", "podman run --rm plain sum; exit 0")
    assert (traced.report.verdict, traced.report.notes) == ("inconclusive", ["container-out-of-sight"])
    assert "cudatrace check --image" in traced.result.stderr


def test_check_compares_an_image_with_the_host(engine, tmp_path):
    options = ["--engine=podman", "--image", "configured"]
    traced = engine.cudatrace(tmp_path / "a", "check", *options, "--", *WITH_DRIVER)
    assert traced.result.returncode == 1 and traced.report.ids[0] == "driver-not-found"
    assert "in the probe on the host" in traced.result.stdout
    assert "the host has no GPU and no driver library; the container has no GPU and driver 590." in traced.result.stdout

    traced = engine.cudatrace(tmp_path / "b", "check", *options)
    assert "trying again without --device=nvidia.com/gpu=all" in traced.result.stderr
    assert "in the probe on the host and the probe in configured" in traced.result.stdout


@pytest.mark.parametrize(("image", "says"), [("musl", "built on musl"), ("localhost/absent", "did not run")])
def test_check_of_an_image_that_cannot_be_probed(engine, tmp_path, image, says):
    result = engine.cudatrace(tmp_path, "check", "--engine=podman", "--image", image, "--", "--pull=never").result
    assert result.returncode == 2 and says in result.stderr


def test_attach_takes_on_the_surroundings(engine, tmp_path):
    options = ["--read-only", "--user=1234:77", "--group-add=88", "-e", "CUDA_HOME=/opt/own"]
    options += ["--ulimit=memlock=65536", "--ulimit=nofile=1024", "--ulimit=nproc=1024"]
    pid = engine.start("idle", *options, *WITH_DRIVER, "plain", *IDLE)
    traced = engine.cudatrace(tmp_path, "attach", pid)
    assert traced.result.returncode == 1, traced.result.stderr
    assert traced.report.cause["id"] == NO_GPU and "past-calls-unseen" in traced.report.notes
    assert "in the probe beside resident" in traced.result.stdout
    assert traced.report.libraries["libcuda.so.1"]["path"].startswith("/driver/libcuda.so.590.")
    machines = traced.records("machine")
    assert {machine["at"] for machine in machines} >= {"attach", "cuInit"}
    for machine in machines:
        assert (machine["uid"], machine["container"], machine["limits"]["locked_memory"]) == (1234, "podman", 65536)
        assert {77, 88} <= set(machine["groups"]) and machine["environment"]["CUDA_HOME"] == "/opt/own"
    assert engine.state("idle")["Running"]


@pytest.mark.parametrize(
    "options",
    [
        ["--user=1234"],
        ["--cap-drop=all", "--security-opt=no-new-privileges"],
        ["--cap-add=MKNOD"],
        ["--uidmap=0:100000:2000", "--user=5", "--ipc=none"],  # podman 4.3 at times cannot remove its /dev/shm
    ],
    ids=["user", "no-capabilities", "root", "user-namespace"],
)
def test_command_has_the_containers_privilege_and_no_more(engine, tmp_path, options):
    engine.path.chmod(0o711)
    looks = ["show=/proc/self/status", "show=/proc/self/cgroup"]
    engine.start("idle", "--read-only", *options, "plain", "resident", *looks, "ready", "wait")
    own = engine.podman("logs", "idle").stdout
    result = engine.cudatrace(
        tmp_path, "attach", "--container", "idle", "--", "resident", *looks, "unshare", "exit=9"
    ).result
    assert result.returncode == 9, result.stderr
    assert status_of(result.stdout) == status_of(own) and status_of(own)["Seccomp"] == "\t2"
    assert set(re.findall(r"^\d+:(?:devices|memory|):.*", own, re.M)) <= set(result.stdout.splitlines())
    assert "unshare -1" in result.stdout


def test_command_in_a_container_leaves_its_traces_on_the_host(engine, tmp_path):
    engine.start("idle", "--read-only", *WITH_DRIVER, "configured", "ready", "wait")
    traced = engine.cudatrace(
        tmp_path, "attach", "--container", "idle", "--", "sum", env={"SUDO_UID": 42, "SUDO_GID": 43}
    )
    assert traced.result.returncode == 1 and f"error[{NO_GPU}]" in traced.result.stderr
    assert traced.report.libraries["libown.so"] and "host-comparison" in traced.report.notes
    assert [file.stat().st_uid for file in traced.files] == [42]


def test_attach_names_replaced_and_deleted_libraries(engine, tmp_path):
    (tmp_path / "lib").mkdir()
    shutil.copy(OLD_DRIVER / "libcuda.so.1", tmp_path / "lib/libcuda.so.575.57.08")
    shutil.copy(engine.path / "glibc/lib/libown.so", tmp_path / "lib/libcudart.so.12")
    loads = ["load=/mnt/libcuda.so.575.57.08", "load=/mnt/libcudart.so.12"]
    pid = engine.start("idle", "-v", f"{tmp_path}/lib:/mnt", "plain", "resident", *loads, "ready", "wait")
    for library in list((tmp_path / "lib").iterdir()):
        library.unlink()
    (tmp_path / "lib/libcudart.so.12").touch()
    findings = engine.cudatrace(tmp_path / "traces", "attach", pid).report.findings
    [note] = [finding for finding in findings if finding["id"] == "library-replaced"]
    assert sorted(note["evidence"]) == ["/mnt/libcuda.so.575.57.08 was deleted", "/mnt/libcudart.so.12 was replaced"]


def test_attach_to_a_musl_container(engine, tmp_path):
    engine.start("idle", "musl", "resident", "ready", "wait")
    traced = engine.cudatrace(tmp_path, "attach", "--container", "idle")
    assert traced.result.returncode == 3
    assert "no probe could run beside it: this image is built on musl" in traced.result.stdout


@pytest.mark.parametrize(
    ("dropped", "status", "says"),
    [
        ("-sys_ptrace", 2, "takes CAP_SYS_PTRACE"),
        ("-sys_admin", 3, "no probe could run beside it: entering its namespaces takes CAP_SYS_ADMIN"),
        ("-sys_admin,-sys_chroot", 2, "takes CAP_SYS_CHROOT"),
        ("-setuid", 2, "CAP_SETUID"),
    ],
)
def test_attach_names_the_missing_permission(engine, tmp_path, dropped, status, says):
    pid = engine.start("idle", "--user=1234", *WITH_DRIVER, "plain", *IDLE)
    result = engine.cudatrace(tmp_path, "attach", pid, wrapper=["setpriv", f"--bounding-set={dropped}"]).result
    assert result.returncode == status and says in result.stdout + result.stderr


def test_attach_from_a_sidecar(engine, tmp_path):
    engine.start("idle", "--user=1234", *WITH_DRIVER, "plain", *IDLE)
    sidecar = ["--rm", "--pid=container:idle", "--cap-add=SYS_PTRACE,SYS_CHROOT", "-v", f"{CLI.parent}:/tools:ro"]
    result = engine.podman("run", *sidecar, "plain", "/tools/cudatrace", "attach", "--format=json", "1", check=False)
    assert result.returncode == 3, result.stderr
    report = json.loads(result.stdout)
    assert "CAP_SYS_ADMIN" in words_of(report["findings"][0])
    assert any(library["path"].startswith("/driver/libcuda") for library in report["processes"][0]["libraries"])


def test_container_is_found_through_runc_and_crictl(engine, tmp_path):
    """runc is real. crictl is a STAND-IN, which prints what its documentation says."""
    pid = engine.start("idle", *WITH_DRIVER, "plain", *IDLE)
    identity = json.loads(engine.podman("inspect", "idle").stdout)[0]["Id"]
    assert (
        engine.cudatrace(tmp_path / "a", "attach", "--engine=runc", "--container", identity).report.cause["id"]
        == NO_GPU
    )

    crictl = tmp_path / "crictl"
    crictl.write_text(f"""#!/bin/sh
case "$*" in "ps --quiet --name ^app$") echo 0a1b;;
"inspect 0a1b") echo '{{"info": {{"pid": {pid}}}}}';; *) exit 1;; esac""")
    crictl.chmod(0o755)
    found = engine.cudatrace(tmp_path / "b", "attach", "--container", "app", env={"PATH": tmp_path})
    assert found.report.cause["id"] == NO_GPU


def test_container_that_is_absent_or_stopped(engine, tmp_path):
    engine.podman("run", "--name=done", "plain", "resident")
    for name, says in [("done", "done is not running"), ("absent", "no container named absent")]:
        result = engine.cudatrace(tmp_path, "attach", "--engine=podman", "--container", name).result
        assert result.returncode == 2 and says in result.stderr
    assert not list(tmp_path.iterdir())
