"""A workspace's key follows its directory, and no other directory gets it."""

import json
import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pliant.protocol.errors import PliantError
from pliant.workspace.identity import registry
from pliant.workspace.identity.fingerprints import Fingerprint
from pliant.workspace.identity.registry import WorkspaceRegistry
from tests.support import require, run_git, wait_until, write_files


@pytest.fixture
def get_key(home):
    return lambda path: WorkspaceRegistry(home).register_directory(path).key


@pytest.fixture(params=["tmp_path", "other_file_system"])
def base_directory(request):
    return request.getfixturevalue(request.param)


def create_project(path, is_repository=False):
    """Creates a project at `path`, in a later clock tick than any existing directory."""
    write_files(path.parent, {"tick": ""})
    tick = path.with_name("tick")
    earlier = tick.stat().st_mtime_ns
    wait_until(lambda: tick.touch() or tick.stat().st_mtime_ns > earlier)
    write_files(path, {"file.txt": "text\n"})
    if is_repository:
        run_git(path, "init", "-q")
    return path


def test_keys_follow_directories_through_random_operations(base_directory, get_key):
    generator, paths = random.Random(13), [base_directory / name for name in "abcd"]
    contents, keys = {}, {}  # The number of the directory at each path, and its key by number.
    for number in range(400):
        source, target = generator.sample(paths, 2)
        operation = generator.choice(["open", "open", "move", "copy", "recreate"])
        if source not in contents or operation == "recreate":
            shutil.rmtree(source, ignore_errors=True)
            create_project(source)
            contents[source] = number
        elif operation == "open":
            key = get_key(source)
            assert keys.setdefault(contents[source], key) == key
            assert len(set(keys.values())) == len(keys)
        elif operation == "copy":
            shutil.rmtree(target, ignore_errors=True)
            create_project(target)
            shutil.copytree(source, target, copy_function=shutil.copy, dirs_exist_ok=True)
            contents[target] = number
        elif target in contents:
            temporary = source.rename(base_directory / "temporary")
            target.rename(source)
            temporary.rename(target)
            contents[source], contents[target] = contents[target], contents[source]
        else:
            source.rename(target)
            contents[target] = contents.pop(source)
    assert len(keys) > 20


@pytest.mark.parametrize("is_repository", [False, True])
def test_a_move_to_another_file_system_keeps_the_key(
    tmp_path, other_file_system, get_key, is_repository
):
    project = create_project(tmp_path / "project", is_repository)
    key = get_key(project)
    subprocess.run(["cp", "-a", project, other_file_system / "copy"], check=True)
    assert get_key(other_file_system / "copy") != key
    subprocess.run(["mv", project, other_file_system / "moved"], check=True)
    assert get_key(other_file_system / "moved") == key


def test_an_edit_before_a_move_to_another_file_system_keeps_the_key(
    tmp_path, other_file_system, get_key
):
    write_files(project := tmp_path / "project", dict.fromkeys("abc", ""))
    key = get_key(project)
    os.utime(project / "a", (1.5, 1.5))
    subprocess.run(["mv", project, other_file_system], check=True)
    assert get_key(other_file_system / "project") == key


def test_the_original_reclaims_its_key_from_a_copy_that_looked_like_a_move(
    tmp_path, other_file_system, get_key
):
    project = create_project(tmp_path / "project", is_repository=True)
    key, copy = get_key(project), other_file_system / "copy"
    renamed = project.rename(tmp_path / "renamed")
    subprocess.run(["cp", "-a", renamed, copy], check=True)
    get_key(copy)
    assert get_key(renamed) == key
    assert get_key(copy) != key


def test_a_copy_with_preserved_times_at_the_old_path_gets_a_new_key(repo, get_key):
    key, renamed = get_key(repo), repo.rename(repo.with_name("renamed"))
    shutil.copytree(renamed, repo)
    assert get_key(repo) != key
    assert get_key(renamed) == key


def test_a_restore_together_with_the_data_directory_keeps_the_key(tmp_path, repo, home, get_key):
    key, names = get_key(repo), [repo.name, home.name]
    subprocess.run(["tar", "cf", "backup.tar", *names], cwd=tmp_path, check=True)
    shutil.rmtree(repo)
    shutil.rmtree(home)
    subprocess.run(["tar", "xf", "backup.tar"], cwd=tmp_path, check=True)
    assert get_key(repo) == key


def test_git_init_and_a_new_device_number_keep_the_key(tmp_path, home, get_key):
    project = create_project(tmp_path / "parent/project")
    key = get_key(project)
    run_git(project.parent, "init", "-q")
    assert get_key(project) == key
    run_git(project, "init", "-q")
    for file in (home / "workspaces").glob("*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"device": 1}))
    assert get_key(project) == key


def test_a_subdirectory_keeps_its_key_only_if_git_recreated_it(repo, get_key):
    run_git(repo, "checkout", "-qb", "feature")
    write_files(repo, {"app/main.py": ""})
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-qm", "Add")
    key = get_key(repo / "app")
    run_git(repo, "checkout", "-q", "main")
    run_git(repo, "checkout", "-q", "feature")
    assert get_key(repo / "app") == key
    shutil.rmtree(repo / "app")
    (repo / "app").mkdir()
    assert get_key(repo / "app") != key


def test_symlink_at_old_path_does_not_retain_key(repo, get_key):
    key, renamed = get_key(repo), repo.rename(repo.with_name("renamed"))
    repo.symlink_to(renamed)
    assert get_key(renamed) == key


def test_key_uses_path_and_repository_without_birth_times(repo, get_key, monkeypatch):
    monkeypatch.setattr(registry, "read_fingerprint", lambda path: Fingerprint(7))
    key = get_key(repo)
    assert get_key(repo) == key
    shutil.rmtree(repo)
    assert get_key(create_project(repo, is_repository=True)) != key


def test_an_overlayfs_copy_up_keeps_the_key(tmp_path, home):
    for name in ("upper", "work", "merged"):
        (tmp_path / name).mkdir()
    create_project(tmp_path / "lower/project")
    mount = "mount -t overlay none -o userxattr,lowerdir=lower,upperdir=upper,workdir=work merged"
    command = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    can_mount = shutil.which("unshare") and not subprocess.call([*command, mount], cwd=tmp_path)
    require(can_mount, "overlayfs")
    script = f"""
from pathlib import Path
from pliant.workspace.identity.registry import WorkspaceRegistry
project = Path("merged/project").resolve()
register = WorkspaceRegistry(Path({str(home)!r})).register_directory
before = register(project)
(project / "new.txt").touch()
assert register(project).key == before.key
"""
    shell_line = f'{mount} && "$0" -c "$1"'
    subprocess.run([*command, shell_line, sys.executable, script], cwd=tmp_path, check=True)


def test_concurrent_first_launches_get_same_key(repo, get_key):
    get_key(repo)
    shutil.rmtree(repo)
    create_project(repo)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(get_key, [repo] * 16))) == 1


@pytest.mark.parametrize("failing_call", range(4))
def test_an_interrupted_migration_loses_no_key(tmp_path, home, get_key, monkeypatch, failing_call):
    projects = [create_project(tmp_path / name) for name in ("first", "second")]
    calls, replace_file = iter(range(10)), os.replace

    def replace_or_fail(*paths):
        if next(calls) == failing_call:
            raise KeyboardInterrupt
        replace_file(*paths)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", replace_or_fail)
        WorkspaceRegistry(home).register_paths(map(str, projects))
    assert [get_key(project) for project in projects] == list(map(str, projects))


def test_a_known_workspace_opens_without_a_write(repo, home, get_key):
    def read_ctimes():
        return {path: path.lstat().st_ctime_ns for path in home.rglob("*")}

    get_key(repo)
    ctimes = read_ctimes()
    write_files(repo, {"new.txt": ""})
    get_key(repo)
    assert read_ctimes() == ctimes


def test_a_record_from_a_newer_version_is_refused(repo, home, get_key):
    get_key(repo)
    [file] = (home / "workspaces").glob("*.json")
    file.write_text('{"version": 2}')
    with pytest.raises(PliantError, match="newer Pliant"):
        get_key(repo)
