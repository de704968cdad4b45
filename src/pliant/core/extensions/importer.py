"""Imports extension files from source bytes that passed the trust check, never from a `.pyc`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path
from types import CodeType, ModuleType

_package_numbers = count(1)


class _CheckedSourceLoader(SourceFileLoader):
    """Compiles the bytes that `read_source` returns, and bypasses the bytecode cache."""

    read_source: Callable[[Path], bytes]

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.read_source(Path(self.path)), self.path, "exec", dont_inherit=True)


class ExtensionImporter:
    """A meta path finder that makes `directory` a package, so that relative imports work."""

    def __init__(self, directory: Path, read_source: Callable[[Path], bytes]) -> None:
        self.package, self._read_source = f"pliant_extensions_{next(_package_numbers)}", read_source
        sys.modules[self.package] = module_from_spec(
            _create_package_spec(self.package, str(directory))
        )
        sys.meta_path.insert(0, self)

    def import_file(self, name: str, file: Path) -> ModuleType:
        """Imports `file` as the submodule `name`, which need not be a valid identifier."""
        module_name = f"{self.package}.{name.replace('.', '_')}"
        if module_name in sys.modules:
            return sys.modules[module_name]
        spec = self._create_spec(module_name, str(file))
        module = sys.modules[module_name] = module_from_spec(spec)
        assert spec.loader
        spec.loader.exec_module(module)
        return module

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if not name.startswith(f"{self.package}.") or not path:
            return None
        base_path = os.path.join(path[0], short_name := name.rpartition(".")[2])
        for file in (f"{base_path}/__init__.py", f"{base_path}.py"):
            if os.path.isfile(file):
                return self._create_spec(name, file)
        if os.path.isdir(base_path):
            return _create_package_spec(name, base_path)
        # Returning None would let Python's own finders load an unchecked compiled file.
        raise ModuleNotFoundError(f"There is no {short_name}.py in {path[0]}", name=name)

    def _create_spec(self, name: str, file: str) -> ModuleSpec:
        loader = _CheckedSourceLoader(name, file)
        loader.read_source = self._read_source
        spec = spec_from_file_location(name, file, loader=loader)
        assert spec
        return spec

    def close(self) -> None:
        sys.meta_path.remove(self)
        unload_module(self.package)


def _create_package_spec(name: str, directory: str) -> ModuleSpec:
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [directory]
    return spec


def import_entry_point(target: str) -> object:
    """Returns the module or attribute that `target` (`module[:attribute]`) refers to."""
    module, _, attributes = target.partition(":")
    value: object = import_module(module)
    for attribute in filter(None, attributes.split(".")):
        value = getattr(value, attribute)
    return value


def unload_module(module: str) -> None:
    """Removes `module` and its submodules from `sys.modules`, so an import runs them again."""
    for name in [name for name in sys.modules if f"{name}.".startswith(f"{module}.")]:
        del sys.modules[name]
