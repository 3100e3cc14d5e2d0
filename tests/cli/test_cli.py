import getpass
import json
import socket
import subprocess
import sys

import pytest
import timm
import torch

from fscil_bench import Result, UserError
from fscil_bench.features.timm_backbone import full_name
from helpers import ROOT, TINY, assert_refused, write_digits

RUN = ("run", "--method", "ncm", "--dataset", "digits", "--backbone", "toy")


def test_run_prints_a_table_and_saves_the_result(cli, tmp_path):
    printed = cli(*RUN).stdout
    [path] = (tmp_path / "results").glob("*.json")
    result = Result.load(path)
    assert all(f"{session.accuracy:.2f}" in printed for session in result.sessions)
    assert [session.classes for session in result.sessions] == [4, 6, 8, 10]
    assert not any(
        word in path.read_text() for word in (str(tmp_path), socket.gethostname(), f'"{getpass.getuser()}"')
    )


def test_a_log_shows_how_far_a_long_test_has_got(cli, monkeypatch):
    monkeypatch.setattr("fscil_bench.support.terminal.LOG_EVERY_SECONDS", -1)
    monkeypatch.setattr("fscil_bench.engine.learner.PREDICT_CHUNK", 100)
    assert "Predicting: 200/" in cli(*RUN).stderr


def test_a_log_shows_which_session_is_training(cli, monkeypatch):
    monkeypatch.setattr("fscil_bench.support.terminal.LOG_EVERY_SECONDS", -1)
    log = cli(*RUN, "--method", "joint", "--epochs", "1").stderr
    assert "Session 0, joint: 1/" in log and "Session 1, joint: 1/" in log


@pytest.mark.parametrize(("every_seconds", "slow"), [(-1, True), (3600, False)])
def test_only_a_slow_runs_log_has_each_sessions_accuracy(cli, monkeypatch, every_seconds, slow):
    monkeypatch.setattr("fscil_bench.support.terminal.LOG_EVERY_SECONDS", every_seconds)
    outcome = cli(*RUN, "--json")
    lines = [
        f"Session {index}: accuracy {session['accuracy']:.2f} on {session['classes']} classes"
        for index, session in enumerate(json.loads(outcome.stdout)["sessions"])
    ]
    assert [line in outcome.stderr for line in lines] == [slow] * 4


def test_json_is_alone_on_standard_output(cli, tmp_path):
    (tmp_path / "loud.py").write_text(
        "from fscil_baselines.ncm import NearestClassMean\nprint('importing')\n"
        "class Loud(NearestClassMean):\n    name = 'loud'\n"
        "    def learn(self, session):\n        print('learning')\n        super().learn(session)\n"
    )
    outcome = cli(*RUN, "--method", "loud", "--plugin", "loud.py", "--json")
    [path] = (tmp_path / "results").glob("*.json")
    assert json.loads(outcome.stdout) == json.loads(path.read_text())


def test_different_settings_never_share_a_file(run, tmp_path):
    variants = [
        {},
        {"seed": 1},
        {"shot_seed": 2},
        {"shot": 1},
        {"way": 3},
        {"validation": True},
        {"shift": 0.2},
    ]
    for flags in [*variants, {"shift": 0.1, "way": 2}]:  # The last only spells out the defaults.
        run("teen", **flags)
    assert len(list((tmp_path / "results").glob("*.json"))) == len(variants)


def test_a_methods_options_are_flags_with_help(cli):
    assert "--gnn" not in cli("run", "--help").stdout
    shown = cli("run", "--method", "lgp-cag2g", "--adapt", "adapter", "--help").stdout
    assert all(flag in shown for flag in ("--gnn", "--lambda", "--adapt-epochs", "[default: 0.1]"))
    outcome = cli(*RUN, "--method=lgp-cag2g", "--lambda", "0.5", "--epochs", 1, "--later-epochs", 1, "--json")
    assert json.loads(outcome.stdout)["options"]["lambda"] == 0.5


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--method nmc", "Did you mean 'ncm'"),
        ("--dataset CIFAR-100", "Did you mean 'cifar100'"),
        ("--dataset ./nowhere", "no folder or CSV"),
        ("--backbone vit_tiny_patch16_244.augreg_in21k", "Did you mean 'vit_tiny_patch16_224.augreg_in21k'"),
        ("--backbone resnet20", "random weights"),
        ("--shots 3", "--shot"),
        ("--gnn gat", "No such option"),
        ("--method lgp-cag2g --gnn gta", "Did you mean 'gat'"),
        ("--method lgp-cag2g --gnn pyg:TransformerCon", "Did you mean 'pyg:TransformerConv'"),
        ("--method lgp-cag2g --gnn pyg:RGCNConv", "needs more than"),
        ("--method lgp-cag2g --eta nan", "--eta cannot be"),
        ("--adapt adaptor", "Did you mean 'adapter'"),
        ("--adapt adapter", "not a ViT"),
        ("--device gpu", "Choose auto, cpu, cuda"),
        ("--plugin nowhere.py", "nowhere.py"),
    ],
)
def test_bad_input_is_refused_before_encoding(cli, tmp_path, flags, words):
    assert_refused(cli(*RUN, *flags.split()), words)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_an_unknown_keyword_gets_the_nearest_flag(run):
    with pytest.raises(UserError, match="Did you mean '--shot-seed'"):
        run("ncm", shotseed=2)


def test_cuda_without_a_gpu(cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert_refused(cli(*RUN, "--device", "cuda"), "no CUDA GPUs", "--device cpu")


def test_an_unwritable_results_folder_is_found_first(cli, tmp_path):
    (tmp_path / "file").touch()
    assert_refused(cli(*RUN, "--results-dir", "file/results"), "Cannot write in")
    assert not list(tmp_path.rglob("*.safetensors"))


def test_missing_weights_never_become_random_ones(cli, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("offline")

    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", offline)
    assert_refused(cli(*RUN, "--backbone", TINY), "Cannot get the weights", "offline")


def test_an_untagged_backbone_is_recorded_with_its_tag():
    assert full_name("vit_tiny_patch16_224") == TINY


@pytest.mark.parametrize(("args", "heavy"), [(["--help"], "torch"), (["list", "methods"], "avalanche")])
def test_quick_commands_skip_heavy_imports(args, heavy):
    script = f"import sys\nfrom fscil_bench.cli import main\nmain({args}, standalone_mode=False)\n"
    done = subprocess.run(
        [sys.executable, "-c", f"{script}print({heavy!r} in sys.modules)"], capture_output=True
    )
    assert done.stdout.split()[-1] == b"False"


def test_every_committed_result_opens_whole_under_its_own_name():
    paths = list((ROOT / "results").rglob("*.json"))
    assert paths
    for path in paths:
        result = Result.load(path)
        assert result.file_name() == path.name
        assert json.loads(result.to_json()) == json.loads(path.read_text())


def test_clearing_all_leaves_nothing_made_from_a_users_photos(cli, run, tmp_path):
    run("ncm", write_digits(tmp_path / "mine", dict.fromkeys("abcd", 9)))
    assert list(tmp_path.glob("cache/near-copies/*"))
    assert cli("cache", "--clear", "all").exit_code == 0
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
