"""Turns rustdoc's JSON for `farside` into Rust that compiles only while that API is kept.

Each line uses one item through its public path, with the bounds that the release asked for. The
output needs only a stable compiler, so this runs once for each release.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PRELUDE = {"Box", "Clone", "Copy", "Default", "Eq", "Fn", "FnMut", "FnOnce", "From", "Into"}
PRELUDE |= {"Option", "PartialEq", "Send", "Sized", "String", "Sync", "Unpin", "Vec"}
# Stable Rust cannot name these in a bound, or gains nothing by it.
UNLISTED = {"Drop", "Freeze", "StructuralPartialEq", "UnsafeUnpin"}


class PrivateError(Exception):
    """An item has no public path."""


def angled(parts: Iterable[str]) -> str:
    joined = ", ".join(parts)
    return f"<{joined}>" if joined else ""


def only(value: Json) -> tuple[str, Any]:
    (pair,) = value.items()
    return pair


class Crate:
    def __init__(self, document: Json) -> None:
        self.index, self.origins = document["index"], document["paths"]
        self.exports = sorted(self.walk(document["root"], "farside"))
        self.paths = {id: path for path, id in self.exports}

    def item(self, id: int) -> Json:
        found: Json = self.index[str(id)]
        return found

    def walk(self, module: int, prefix: str) -> Iterator[tuple[str, int]]:
        for id in self.item(module)["inner"]["module"]["items"]:
            name, reexport = self.item(id)["name"], self.item(id)["inner"].get("use")
            if reexport:
                assert not reexport["is_glob"], f"{prefix} has a glob"
                name, id = reexport["name"], reexport["id"]
            yield f"{prefix}::{name}", id
            if str(id) in self.index and "module" in self.item(id)["inner"]:
                yield from self.walk(id, f"{prefix}::{name}")

    def foreign(self, id: int) -> str:
        """Rustdoc gives the defining path, whose inner modules are private."""
        origin = self.origins.get(str(id))
        if origin is None or origin["path"][0].startswith("farside"):
            raise PrivateError(origin)
        crate, module, name = (origin["path"][at] for at in (0, 1, -1))
        if crate in ("core", "alloc", "std"):
            return str(name) if name in PRELUDE else f"std::{module}::{name}"
        return f"serde::{module}::{name}" if crate.startswith("serde") else f"{crate}::{name}"

    def path(self, path: Json, more: Iterable[str] = ()) -> str:
        name = self.paths.get(path["id"]) or self.foreign(path["id"])
        arguments = path["args"] or {}
        if call := arguments.get("parenthesized"):
            return f"{name}({', '.join(map(self.type, call['inputs']))}){self.output(call)}"
        parts = []
        if inside := arguments.get("angle_bracketed"):
            parts = [it.get("lifetime") or self.type(it["type"]) for it in inside["args"]]
            for it in inside["constraints"]:
                parts.append(f"{it['name']} = {self.type(it['binding']['equality']['type'])}")
        return name + angled([*parts, *more])

    def output(self, call: Json) -> str:
        return f" -> {self.type(call['output'])}" if call["output"] else ""

    def type(self, type: Json) -> str:
        match only(type):
            case "resolved_path", path:
                return self.path(path)
            case (("generic" | "primitive"), name):
                return "!" if name == "never" else str(name)
            case "tuple", parts:
                return f"({', '.join(map(self.type, parts))}{',' * (len(parts) == 1)})"
            case "slice", element:
                return f"[{self.type(element)}]"
            case "array", it:
                return f"[{self.type(it['type'])}; {it['len']}]"
            case "borrowed_ref", it:
                lifetime = it["lifetime"] or "'_"
                return f"&{lifetime} {'mut ' * it['is_mutable']}{self.type(it['type'])}"
            case "raw_pointer", it:
                return f"*{'mut' if it['is_mutable'] else 'const'} {self.type(it['type'])}"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", it:
                parts = [self.path(one["trait"]) for one in it["traits"]]
                return f"dyn {' + '.join(filter(None, [*parts, it['lifetime']]))}"
        raise NotImplementedError(type)

    def bounds(self, bounds: list[Json]) -> str:
        def one(bound: Json) -> str:
            if trait := bound.get("trait_bound"):
                return ("?" if trait["modifier"] == "maybe" else "") + self.path(trait["trait"])
            return str(bound["outlives"])

        return " + ".join(map(one, bounds))

    def generics(self, *scopes: Json) -> tuple[list[str], str]:
        """The named parameters, lifetimes first, and one `where` clause with all their bounds."""
        names, clauses = [], []
        for scope in scopes:
            for parameter in scope["params"]:
                kind = parameter["kind"].get("type", {})
                if not kind.get("is_synthetic"):
                    names.append(parameter["name"])
                    if kind.get("bounds"):
                        clauses.append(f"{parameter['name']}: {self.bounds(kind['bounds'])}")
            for predicate in scope["where_predicates"]:
                it = predicate["bound_predicate"]
                clauses.append(f"{self.type(it['type'])}: {self.bounds(it['bounds'])}")
        names.sort(key=lambda name: not name.startswith("'"))
        return names, f" where {', '.join(clauses)}" if clauses else ""

    def function(self, path: str, function: Json, impl: Json | None = None) -> str:
        """A function of the same signature, which passes its arguments on."""
        names, where = self.generics(*([impl["generics"]] if impl else []), function["generics"])
        own = [name for name in self.generics(function["generics"])[0] if name[0] != "'"]
        inputs = {re.sub("^self$", "this", n): self.type(t) for n, t in function["sig"]["inputs"]}
        output = self.output(function["sig"])
        # A free function has no `self` for the result's lifetime to follow.
        if inputs.get("this", "").startswith("&'_") and "'_" in output:
            names.insert(0, "'this")
            inputs["this"], output = (it.replace("'_", "'this") for it in (inputs["this"], output))
        declared = ", ".join(f"{name}: {type}" for name, type in inputs.items())
        call = f"{path}{'::' * bool(own)}{angled(own)}({', '.join(inputs)})"
        const = "const " * function["header"]["is_const"]
        line = f"{const}fn _f{angled(names)}({declared}){output}{where} {{ {call} }}"
        line = line.replace("&'_ ", "&")
        return re.sub(r"\bSelf\b", self.type(impl["for"]), line) if impl else line

    def implementation(self, impl: Json) -> Iterator[str]:
        members = [self.item(id) for id in impl["items"] if str(id) in self.index]
        subject = self.type(impl["for"])
        if impl["trait"] is None:
            for member in members:
                path = f"<{subject}>::{member['name']}"
                yield self.function(path, member["inner"]["function"], impl)
            return
        if impl["is_negative"] or impl["trait"]["path"].split("::")[-1] in UNLISTED:
            return
        types = [
            f"{member['name']} = {self.type(member['inner']['assoc_type']['type'])}"
            for member in members
            if "assoc_type" in member["inner"]
        ]
        try:
            trait = self.path(impl["trait"], types)
        except PrivateError:
            return
        names, where = self.generics(impl["generics"])
        # Taking the value brings the bounds that its lifetimes imply.
        passes = f"(it: {subject}) -> impl {trait}{where} {{ it }}"
        yield f"fn _f{angled(names)}{passes}"

    def fields(self, path: str, subject: str, names: str, shape: Json | str, is_open: bool) -> str:
        """Takes a struct or variant apart and, if a user may, builds it."""
        ids = [] if isinstance(shape, str) else only(shape)[1]
        if isinstance(ids, dict):
            is_open |= ids["has_stripped_fields"]
            ids = ids["fields"]
        is_open |= None in ids
        fields = [self.item(id) for id in ids if id is not None]
        parts = [f"{field['name']}: _{field['name']}" for field in fields]
        pattern = f"{path} {{ {', '.join(parts + ['..'] * is_open)} }}"
        types = {field["name"]: self.type(field["inner"]["struct_field"]) for field in fields}
        uses = [f"let _: *const {type} = &raw const _{name};" for name, type in types.items()]
        if not is_open:
            uses.append(f"let _: {subject} = {pattern if fields else path};")
        return f"fn _f{names}(it: {subject}) {{ if let {pattern} = it {{ {' '.join(uses)} }} }}"

    def data_type(self, path: str, item: Json) -> Iterator[str]:
        kind, it = only(item["inner"])
        names = angled(self.generics(it["generics"])[0])
        subject, is_open = path + names, "non_exhaustive" in item["attrs"]
        if kind == "struct":
            yield self.fields(path, subject, names, it["kind"], is_open)
            return
        variants = [self.item(id) for id in it["variants"]]
        shapes = [variant["inner"]["variant"]["kind"] for variant in variants]
        paths = [f"{path}::{variant['name']}" for variant in variants]
        for own, variant, shape in zip(paths, variants, shapes, strict=True):
            yield self.fields(own, subject, names, shape, "non_exhaustive" in variant["attrs"])
        if not is_open:
            arms = " | ".join(f"{own} {{ .. }}" for own in paths)
            yield f"fn _f{names}(it: {subject}) {{ match it {{ {arms} => {{}} }} }}"
        if all(shape == "plain" for shape in shapes):
            yield from (f"assert!({own} as isize == {n});" for n, own in enumerate(paths))

    def defaults(self, path: str, generics: Json) -> Iterator[str]:
        given = {p["name"]: p["kind"].get("type", {}).get("default") for p in generics["params"]}
        if any(given.values()):
            needed = angled(name for name, default in given.items() if not default)
            whole = angled(self.type(it) if it else name for name, it in given.items())
            yield f"fn _f{needed}(it: {path}{needed}) -> {path}{whole} {{ it }}"

    def uses(self, path: str, id: int) -> Iterator[str]:
        if self.origins.get(str(id), {}).get("kind") == "proc_derive":
            yield f"#[derive(Clone, Copy, bytemuck::Zeroable, {path})] #[repr(C)] struct _S(u8);"
            return
        if str(id) not in self.index:
            yield f"fn _f(it: impl {self.foreign(id)}) -> impl {path} {{ it }}"
            yield f"fn _f(it: impl {path}) -> impl {self.foreign(id)} {{ it }}"
            return
        kind, it = only(self.item(id)["inner"])
        if kind == "function":
            yield self.function(path, it)
        elif kind == "constant":
            type, value = self.type(it["type"]), it["const"]["value"]
            yield f"let it: {type} = {path}; assert!(it == {value});"
        elif kind == "type_alias":
            names = angled(self.generics(it["generics"])[0])
            yield f"fn _f{names}(it: {path}{names}) -> {self.type(it['type'])} {{ it }}"
            yield from self.defaults(path, it["generics"])
        elif kind == "trait":
            assert not it["items"], f"{path} has methods, which are not listed yet"
            for bound in it["bounds"]:
                if bound["trait_bound"]["trait"]["id"] in self.paths:
                    yield f"fn _f(it: impl {path}) -> impl {self.bounds([bound])} {{ it }}"
        elif kind != "module":
            yield from self.data_type(path, self.item(id))
            yield from self.defaults(path, it["generics"])
        for impl_id in it.get("impls", it.get("implementations", [])):
            impl = self.item(impl_id)["inner"]["impl"]
            if impl["blanket_impl"] is None:
                yield from self.implementation(impl)


def main() -> None:
    crate = Crate(json.loads(Path(sys.argv[1]).read_text()))
    print("// Written by tests/release/list_api.py from a release. Never edit it.")
    for path, id in crate.exports:
        print(f"\n// {path}")
        for line in crate.uses(path, id):
            print(f"const _: () = {{ {line} }};")


if __name__ == "__main__":
    main()
