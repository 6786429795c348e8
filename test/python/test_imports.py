"""The source keeps the layers that docs/contributing/architecture.md describes."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]
USE = re.compile(r"(?ms)^\s*(pub(?:\(\w+\))? )?use ([^;]+);")


def module_of(file):
    parts = file.relative_to(ROOT / "src").with_suffix("").parts
    return parts[:-1] if parts[-1] in ("mod", "lib") else parts


def paths_in(tree):
    """`a::{b, c::{d}}` gives `a::b` and `a::c::d`."""
    while group := re.search(r"([\w:]+::)\{([^{}]*)\}", tree):
        items = [group[1] + item.strip() for item in group[2].split(",") if item.strip()]
        tree = tree[: group.start()] + ", ".join(items) + tree[group.end() :]
    return [path.strip() for path in tree.split(",")]


def imports():
    """The modules that define what each module uses, outside its tests."""
    used, named = {}, {}
    for file in (ROOT / "src").rglob("*.rs"):
        if file.stem in ("tests", "fixture"):
            continue
        module = module_of(file)
        code = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
        used[module] = re.findall(r"\b(?:crate|super)(?:::\w+)+", USE.sub("", code))
        named[module] = {}
        for is_public, tree in USE.findall(code):
            for item in paths_in(tree):
                path, _, alias = item.removesuffix("::self").partition(" as ")
                named[module][alias or path.split("::")[-1]] = path
                used[module] += [] if is_public else [path]

    def home(module, path):
        first, *_ = parts = path.split("::")
        if first not in ("crate", "self", "super") and (*module, first) not in used:
            return None
        for at, part in enumerate(parts, 1):
            # `draw::draw` is a function with the name of its module.
            is_item = at == len(parts) > 1 and part in named[module]
            if part in ("crate", "self", "super"):
                module = {"crate": (), "self": module, "super": module[:-1]}[part]
            elif (*module, part) in used and not is_item:
                module = (*module, part)
            else:
                onward = named[module].get(part, path)
                return module if onward == path else home(module, onward)
        return module

    return {
        module: {home(module, path) for path in paths} - {None, (), module}
        for module, paths in used.items()
    }


def test_no_files_import_each_other_in_a_cycle():
    graph = imports()
    assert ("collection", "table") in graph["store", "trickle"]
    TopologicalSorter(graph).prepare()


def test_a_folder_imports_only_from_those_listed_before_it():
    section = (
        (ROOT / "docs/contributing/architecture.md")
        .read_text()
        .split("## Folders")[1]
        .split("\n## ")[0]
    )
    order = re.findall(r"(?m)^\| `(\w+)(?:/|\.rs)`", section)
    graph = {module: targets for module, targets in imports().items() if module}
    assert sorted(order) == sorted({module[0] for module in graph})
    upward = [
        (module, target)
        for module, targets in graph.items()
        for target in targets
        if order.index(target[0]) > order.index(module[0])
    ]
    assert upward == []
