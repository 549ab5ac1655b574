"""Grammars from JSON Schema are judged by the jsonschema package: what they give is valid, and valid values fit."""

import itertools
import json
import random
import re

import pytest
from jsonschema import Draft7Validator, Draft202012Validator

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def record(required=None, **properties):
    return {"type": "object", "properties": properties, "required": list(properties) if required is None else required}


# Each with values, valid or not, on which the grammar and the validator must agree.
SCHEMAS = [
    ({}, [None, 1.5, -2e-7, "é\n😀", [[], {}], {"a": {"b": [True]}}]),
    ({"type": "object"}, [{}, {"": 1}, [], 1]),
    ({"type": ["integer", "null"]}, [0, -12, 2**63 - 1, None, 1.5, "1"]),
    ({"type": "string", "minLength": 2, "maxLength": 3}, ["a", "ab", "日本語", "😀😀", '"\\', "abcd"]),
    ({"type": "string", "maxLength": 2**31}, ["", "a" * 300]),
    ({"enum": ["a", 'q"', 1, None, {"k": [1, "x"]}]}, ["a", 'q"', "b", 1, 2, None, {"k": [1, "x"]}]),
    ({"type": "string", "enum": ["a", 1]}, ["a", 1]),
    ({"pattern": r"^[a-c]{2}\d+(\.x|\"|\\)?$"}, ["ab1", "ab", "cc12.x", 'ab1"', "ab1\\", "ab1ax"]),
    ({"type": "string", "pattern": "a+?b|^c"}, ["xaabx", "cx", "xc"]),
    ({"type": "string", "pattern": "^[^a-z]{1,2}[-x]$"}, ["é-", "\n\tx", "a-"]),
    (record(["b"], a=INTEGER, b=STRING, c=False), [{"b": ""}, {"a": 1, "b": ""}, {"a": 1}, {"b": "", "c": 1}]),
    (record([], a=INTEGER, b=INTEGER, c=INTEGER), [{}, {"c": 1}, {"a": 1, "c": 2}, {"b": ""}]),
    (
        {**record(["a"], a=INTEGER, ab=INTEGER), "additionalProperties": STRING},
        [{"a": 1, "": "", "abc": "", "b": ""}, {"a": 1, "ab": ""}, {"a": 1, "x": 1}],
    ),
    ({"additionalProperties": INTEGER, "propertyNames": {"pattern": "^x.$"}}, [{"xa": 1, "xb": 2}, {"y": 1}]),
    ({"required": ["a"]}, [{"a": 1, "b": 2}, {"b": 2}]),
    ({"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 3}, [[1], [1, 2], [1, 2, 3], [1, 2, 3, 4]]),
    ({"type": "array", "maxItems": 0}, [[], [1]]),
    ({"prefixItems": [STRING, INTEGER], "items": {"type": "null"}}, [["", 1], ["", 1, None], ["", 1, 1], [1, ""]]),
    ({"$schema": "7", "items": [STRING], "additionalItems": INTEGER, "minItems": 2}, [["", 1], [""], ["", ""]]),
    (
        {"$ref": "#/$defs/tree", "$defs": {"tree": record(["n"], n=INTEGER, left={"$ref": "#/$defs/tree"})}},
        [{"n": 1, "left": {"n": 2, "left": {"n": 3}}}, {"n": 1, "left": {}}],
    ),
    (
        {"allOf": [record(a={"minimum": 3}), record(a={**INTEGER, "maximum": 4}, b=STRING)]},
        [{"a": 3, "b": ""}, {"a": 3}],
    ),
    ({**STRING, "anyOf": [{"maxLength": 1}, {"minLength": 3, "maxLength": 3}, INTEGER]}, ["a", "ab", "abc", 1]),
    (
        {"oneOf": [record(kind={"const": "a"}, x=INTEGER), record(kind={"enum": ["b"]}), STRING]},
        [{"kind": "a", "x": 1}, {"kind": "b"}, {"kind": "a"}, ""],
    ),
    ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, [0, 0.0, 0.001, 0.1, 1, 1.0, 1.01, -0.5]),
    ({"type": "number", "minimum": -90.5, "exclusiveMaximum": 0.1}, [-90.5, -90.51, -3, 0, 0.0999, 0.1]),
    ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}, [-(2**63), -(2**63) - 1, 2**63 - 1, 2**63]),
    ({"type": "number", "minimum": 0.5, "maximum": 1.7e308}, [0.25, 0.75, 123456789.5]),
]


def validator_for(schema):
    kind = Draft7Validator if "$schema" in schema else Draft202012Validator
    return kind(schema, format_checker=kind.FORMAT_CHECKER)


def check(constrained, schema, values, samples):
    validator = validator_for(schema)
    styles = [{}, {"indent": 2, "ensure_ascii": False}, {"separators": (",", ":")}]
    if "pattern" in schema:  # such a string has one spelling
        styles = [{"ensure_ascii": False}]
    texts = [json.dumps(value, **style) for value in values for style in styles]
    answer = constrained(schema=schema, texts=texts, samples=samples)
    for each in answer.get("texts", []):
        assert each["matches"] == validator.is_valid(json.loads(each["text"])), (schema, each["text"])
    for each in answer["samples"]:
        validator.validate(json.loads(each["text"]))
    return [json.loads(each["text"]) for each in answer["samples"]]


@pytest.mark.parametrize(("schema", "values"), SCHEMAS)
def test_schemas_agree_with_the_validator(constrained, schema, values):
    check(constrained, schema, values, samples=40)


def test_ranges_of_numbers(constrained):
    rng = random.Random(0)
    for kind, scale in [("integer", 1), ("integer", 2), ("number", 100)] * 8:
        low, high = sorted(rng.sample(range(-1200, 1200, 7), 2))
        keys = rng.choice(["minimum", "exclusiveMinimum"]), rng.choice(["maximum", "exclusiveMaximum"])
        near = [edge + step for edge in (low, high, 0, 100, -100) for step in (-2, -1, 0, 1, 2)]
        values = [value // scale if kind == "integer" else value / scale for value in near]
        check(constrained, {"type": kind, keys[0]: low / scale, keys[1]: high / scale}, values, samples=20)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("date", ["2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29", "2025-04-31", "2025-12-31"]),
        ("uuid", ["123e4567-e89b-12d3-a456-426614174000", "123e4567"]),
        ("ipv4", ["192.0.2.255", "192.0.2.256", "01.2.3.4"]),
        ("ipv6", ["2001:db8::1", "::", "1::2::3"]),
        ("email", ["a.b+c@example.org", "nobody"]),
    ],
)
def test_formats_agree_with_the_validator(constrained, name, values):
    check(constrained, {**STRING, "format": name}, values, samples=40)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date-time", "2025-01-31T23:59:59.5+01:00", "2025-01-31 23:59:59"),
        ("time", "08:30:00Z", "24:00:00Z"),
        ("duration", "P1Y2M3DT4H5M", "PT"),
        ("hostname", "a-1.example.org", "-a.example.org"),
        ("uri", "https://example.org:8/a%20b?c=d#e", "example org"),
    ],
)
def test_other_formats(constrained, name, good, bad):
    answer = constrained(schema={"format": name}, texts=[json.dumps(good), json.dumps(bad)])
    assert [each["matches"] for each in answer["texts"]] == [True, False]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (record(a={"multipleOf": 2}), "at #/properties/a/multipleOf: this keyword cannot be enforced"),
        ({"items": {"maxlength": 2}}, "#/items/maxlength"),
        ({"uniqueItems": True}, "#/uniqueItems"),
        ({"not": STRING}, "#/not"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "use anyOf"),
        ({"enum": ["a", "bb"], "maxLength": 1}, "together with enum"),
        ({"pattern": "(?=a)"}, "#/pattern: look-around"),
        ({"pattern": r"(a)\1"}, r"\1 cannot"),
        ({"pattern": "(" * 999}, "nest deeper"),
        ({"pattern": "a", "maxLength": 3}, "only one of"),
        ({"format": "colour"}, "#/format"),
        ({"$ref": "other.json#/a"}, "within the schema"),
        ({"$ref": "#/$defs/none"}, "there is no #/$defs/none"),
        ({"type": "text"}, "#/type"),
        ({"minLength": -1}, "must be a count"),
        ([], "object or a boolean"),
        ({"minimum": 2, "maximum": 1}, "no text can match"),
        (record(a={"$ref": "#"}), "no text can match"),
        ({"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(40)]}, "limit of"),
    ],
)
def test_what_cannot_be_enforced_is_refused(constrained, schema, message):
    assert message in constrained(schema=schema, refused=True)


def test_large_schemas(constrained):
    names = [f"name {i}" for i in range(5000)]
    check(constrained, {"enum": names}, ["name 4999", "name 5000"], samples=2)
    check(constrained, record([], **dict.fromkeys(names[:2000], INTEGER)), [{"name 7": 1, "name 1999": 2}], samples=1)
    chain = {f"d{i}": {"type": "array", "items": {"$ref": f"#/$defs/d{i + 1}"}} for i in range(2000)}
    check(constrained, {"$ref": "#/$defs/d0", "$defs": {**chain, "d2000": INTEGER}}, [[[[]]], [1]], samples=1)


def random_expression(rng, depth):
    """GBNF, and a function from the languages of the rules to that of the expression, up to five letters."""

    def join(first, second):
        return {a + b for a in first for b in second if len(a + b) <= 5}

    kind = rng.choice(["text", "rule"] + ["sequence", "sequence", "choice", "repeat"] * depth)
    if kind == "text":
        text = rng.choice(["", "a", "b", "a", "b", "ab"])
        return f'"{text}"', lambda rules: {text}
    if kind == "rule":
        name = rng.choice(["root", "x", "y"])
        return name, lambda rules: rules[name]
    (first, of_first), (second, of_second) = (random_expression(rng, depth - 1) for _ in range(2))
    if kind == "sequence":
        return f"({first} {second})", lambda rules: join(of_first(rules), of_second(rules))
    if kind == "choice":
        return f"({first} | {second})", lambda rules: of_first(rules) | of_second(rules)
    sign, least, most = rng.choice(
        [("*", 0, 5), ("+", 1, 5), ("?", 0, 1), ("{2}", 2, 2), ("{1,3}", 1, 3), ("{2,}", 2, 5)]
    )

    def repeated(rules):
        powers = itertools.accumulate([of_first(rules)] * most, join, initial={""})
        return set().union(*list(powers)[least:])

    return first + sign, repeated


def test_random_grammars_match_their_languages(wayra):
    rng = random.Random(0)
    texts = ["".join(letters) for size in range(6) for letters in itertools.product("ab", repeat=size)]
    grammars = [{name: random_expression(rng, 3) for name in ("root", "x", "y")} for _ in range(1500)]
    sources = ["".join(f"{name} ::= {body}\n" for name, (body, _) in rules.items()) for rules in grammars]
    lines = "".join(json.dumps({"grammar": source, "texts": texts}) + "\n" for source in sources)
    answers = map(json.loads, wayra(program="constrained_driver", input=lines).stdout.splitlines())
    compared = 0
    for rules, source, answer in zip(grammars, sources, answers, strict=True):
        if "can start with itself" in answer.get("error", ""):
            continue
        known = dict.fromkeys(rules, frozenset())
        while known != (grown := {name: language(known) for name, (_, language) in rules.items()}):
            known = grown
        assert {each["text"] for each in answer.get("texts", []) if each["matches"]} == known["root"], source
        compared += 1
    assert compared > 100


PUBLIC_GRAMMARS = {
    "arithmetic": ("x1+(2*y) = 3\n", "x+ = 3\n"),
    "c": ("int f(int x){//a\nwhile(x>0){x = x-1;}return g(x, 2);}", "int f(){return;}"),
    "chess": ("1. e4 e5\n2. Nf3 O-O-O+\n", "1. e9 e5\n2. a3 a6\n"),
    "japanese": ("日本語 です。", "日本 a"),
    "json": ('{"a": [1.5, "\\u00e9", null]}', '{"a": [1,]}'),
    "list": ("- a\n- é\n", "- a\u2028\n"),
}


def test_public_grammars(constrained, shared_data):
    for path in (shared_data / "grammars").glob("*.gbnf"):
        answer = constrained(grammar=path.read_text(encoding="utf-8"), texts=PUBLIC_GRAMMARS[path.stem])
        assert [each["matches"] for each in answer["texts"]] == [True, False], path.stem


@pytest.fixture
def run(wayra, converted):
    model = converted(CHAT, "Q8_0")
    return lambda *flags, **options: wayra("run", "-m", model, "-p", "Name a city.", "-s", 1, *flags, **options)


def test_run_keeps_to_a_grammar(run, tmp_path):
    grammar = 'root ::= "Answer: " ("Paris" | "東京") # one of two\r\n'
    (tmp_path / "city.gbnf").write_text(grammar, encoding="utf-8-sig")
    for flags in (["--grammar", grammar], ["--grammar-file", tmp_path / "city.gbnf"]):
        assert re.fullmatch("Answer: (Paris|東京)\n", run(*flags).stdout)


def test_run_keeps_to_a_schema(run, tmp_path):
    schema = record(name={**STRING, "maxLength": 20}, people={**INTEGER, "minimum": 1000, "maximum": 9999})
    (tmp_path / "city.json").write_text(json.dumps(schema))
    for flags in (["-j", json.dumps(schema)], ["-jf", tmp_path / "city.json", "--temp", 0]):
        value = json.loads(run(*flags).stdout)
        validator_for(schema).validate(value)
        assert list(value) == ["name", "people"]


def test_run_names_the_fault(run):
    assert "grammar, line 2" in run("--grammar", 'root ::= a\na ::= ("b"', status=1).stderr
    assert "--json-schema is not valid JSON" in run("-j", "{", status=1).stderr
    assert "excludes" in run("-j", "{}", "--grammar", 'root ::= "a"', status=2).stderr
