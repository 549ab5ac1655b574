"""Conversations for real chat templates, and snippets of the template language."""


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(name, arguments, identifier="call00001"):
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": f"It's <{name}>.", "parameters": parameters}}


def field(kind, **fields):
    return {"type": kind, "description": f'A "{kind}"\nvalue', **fields}


SYSTEM, USER, REPLY = say("system", " Be brief. "), say("user", "Hi there\n"), say("assistant", "Hello!")
UNICODE = "\u3000naïve 日本語 😀 \"q\" 's' \\ <b>&\t\x01\u2028 ß\xa0"
TOOLS = [tool("weather", {"city": field("string"), "unit": field("string", enum=["°C", "°F"], default="°C")})]
RICH_TOOLS = [
    tool("now", {}),
    tool(
        "plan",
        {
            "steps": field("array", items=field("object", properties={"at": field("number", minimum=0.5)})),
            "tags": field("array", items={"type": "string"}),
            "Count": field("integer", maximum=2**64 - 1, nullable=True),
            "owner": field("object", properties={"name": field("string")}, required=["name"]),
            "urgent": field("boolean", default=False),
        },
    ),
]
UNION_TOOLS = [tool("pick", {"a": field(["string", "null"]), "b": {"oneOf": [field("string"), field("integer")]}})]
ARGUMENTS = {"city": UNICODE, "days": [1, 2.5, 1e-7], "exact": True, "note": None, "box": {"z": 1, "a": {}}}
CALLING = say("assistant", "", tool_calls=[call("weather", ARGUMENTS)])
RESULT = say("tool", '{"temp": 21}', tool_call_id="call00001", name="weather")
PARALLEL = [call("weather", {"city": "Lima"}), call("weather", {"city": "Cusco"}, "call00002")]
THOUGHT = say("assistant", "Four.", reasoning_content="Two and two.", thinking="Two and two.", reasoning="Two and two.")
PARTS = [{"type": "text", "text": "One. "}, {"type": "text", "text": "Two."}]

CONVERSATIONS = [
    {"messages": []},
    {"messages": [USER]},
    {"messages": [SYSTEM, USER]},
    {"messages": [SYSTEM, USER, REPLY, USER]},
    {"messages": [USER, REPLY, USER, REPLY], "add_generation_prompt": False},
    {"messages": [USER, REPLY, SYSTEM, USER, USER]},
    {"messages": [say("developer", "Rules."), USER, say("narrator", "Later.")]},
    {"messages": [say("system", UNICODE), say("user", UNICODE), say("assistant", UNICODE), say("user", "")]},
    {"messages": [USER], "tools": []},
    {"messages": [USER], "tools": TOOLS},
    {"messages": [SYSTEM, USER], "tools": RICH_TOOLS},
    {"messages": [SYSTEM, USER], "tools": UNION_TOOLS},
    {"messages": [SYSTEM, USER, CALLING, RESULT], "tools": TOOLS},
    {"messages": [USER, CALLING, RESULT, REPLY, USER], "tools": TOOLS},
    {"messages": [USER, {**CALLING, "content": None}], "tools": TOOLS, "add_generation_prompt": False},
    {"messages": [USER, say("assistant", "Both.", tool_calls=PARALLEL), RESULT, RESULT], "tools": TOOLS},
    {"messages": [USER, say("assistant", "", tool_calls=[call("weather", '{"city": "Li')]), RESULT], "tools": TOOLS},
    {"messages": [USER, CALLING, {**RESULT, "content": {"temp": 21}}], "tools": TOOLS},
    {"messages": [USER, THOUGHT, USER, THOUGHT], "add_generation_prompt": False},
    {"messages": [USER, {**THOUGHT, **CALLING}, RESULT], "tools": TOOLS},
    {"messages": [USER, say("assistant", "<think>\nHm.\n</think>\n\nYes."), USER]},
    {"messages": [say("system", PARTS), say("user", PARTS), say("assistant", PARTS), say("user", PARTS)]},
    {"messages": [say("user", [{"type": "image"}, *PARTS])]},
    {"messages": [SYSTEM, USER], "variables": {"enable_thinking": False, "thinking": False}},
    {"messages": [USER, THOUGHT, USER], "variables": {"enable_thinking": True, "thinking": True}},
    {"messages": [USER], "variables": {"reasoning_effort": "high", "builtin_tools": ["browser", "python"]}},
    {"messages": [USER], "variables": {"documents": [{"title": "T", "text": "Body"}], "date_string": "1 May"}},
    {"messages": [SYSTEM, USER, CALLING, RESULT], "variables": {"functions": "[]", "datetime": "noon"}},
]

VARIABLES = {
    "s": " añb,😀c,,D ",
    "u": UNICODE,
    "n": [3, 1, 2],
    "d": {"b": 1, "A": [None, True, 1.5], "items": "x"},
    "rows": [{"k": "b", "v": 2, "o": {"p": 1}}, {"k": "A", "v": 0, "o": {"p": 0}}, {"k": "B", "v": 2, "o": {}}],
    "reals": [0.0, -0.0, 1e15, 1e16, 1e-4, 1e-5, 0.1, 123456789.125, 1e300],
    "wide": {f"key{i}": i for i in range(40)},
}

# Each line is printed as {{ line }}.
EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 / 2, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, 7.5 // 2, -7.5 % 2, true + 1
1_000, 0x1F, 0b11, 0o17, 1e3, 1.5E-2, 2 ** 70, +3, - -3, reals, reals | tojson
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'a' < 'b', [1, 2] < [1, 3], [1] <= [1], (1,) == [1], none == none
d == {'items': 'x', 'b': 1, 'A': [none, 1, 1.5]}, x == y, x != 1, wide.key33, 'key40' in wide, wide == wide
'ñ' in s, '' in s, 2 in n, 'b' in d, 4 not in n, 1 in x, x in d, not 1 in n, x in n
0 or 'a', 1 and [], '' and x.y, none or none, not '', 1 if 0 else 2 if 0 else 3, [1 if 0]
1 ~ 'a' ~ none ~ x ~ [1] ~ 2 * 3, 'a' 'b' "c", 'ab' * 2, 2 * [1], 'a' * -1, n + [4], n + [5], n, (1,) + (2,), ()
'\n\t\\\'\"\x41\u00e9\U0001F600\101\0\q', "it's", 'a"b', u, d, '\x7f\xad\U000e0001'
{'a': {'b': {}}}, {1: 2, 1.0: 3, none: 4, (1, 2): 5}, [1, 2,], {'a': 1,}, rows.0.o.p
s[1], s[2], s[-2], s[99], s[2:6], s[:-3], s[::-1], s[::2], s[-99:99], s[5:2], s[7:1:-2], s | length, u | length
n[0], n[-1], n[3], n[1:], n[::-1], n[::-1][1:][0], n[5:], n[:none], n['a'], n[true], n[1:] + [7], n[:1] + [7], n
d.b, d['b'], d.z, d['items'], d.items is callable, {}['items'] is defined, none.a, none[0], s.a, d[0], d[[1]]
d.get('b'), d.get('z'), d.get('z', 5), d.keys() | list, d.values() | list, d.items() | list, d.items() | length
s.strip(), s.lstrip(), s.rstrip(), s.strip(' aD'), '😀a😁'.strip('😁'), u.strip(), s.strip(''), u | trim, x | trim
s.split(), s.split(','), s.split(',', 1), ' a  b c '.split(none, 1), ''.split(), ''.split(','), u.split()
s.rsplit(',', 1), ' a  b c '.rsplit(none, 1), 'aaa'.rsplit('aa'), s.split(sep=',', maxsplit=0)
'a\r\nb\n\nc\r'.splitlines(), 'a\nb'.splitlines(true), u.splitlines()
s.startswith(' a'), s.endswith(('x', 'D ')), s.startswith('ñ', 2), s.removeprefix(' a'), s.removesuffix('x')
s.replace(',', '--'), s.replace(',', '', 1), 'añ'.replace('', '-'), 'añb'.replace('', '-', 2), ''.replace('', '-')
s.replace(',', '', 0), s.replace('', '-', 0), 12 | replace(1, 3), 'aaa' | replace('a', 'b', count=2)
s.upper(), s.lower(), 'ßﬁ'.upper(), 'ΟΔΟΣ İ'.lower(), 'éCOLE x'.capitalize(), "it's a-b".title(), "it's a-b" | title
s.find('c'), s.find('z'), s.rfind(','), s.find(',', 5), s.index('b'), s.count(','), s.count(''), n.index(2), n.count(1)
'-'.join(['a', 'b']), '12'.isdigit(), ''.isdigit(), 'é'.isalpha(), ' '.isspace(), 'a1'.islower(), 'a1'.isalnum()
'{} {} {{x}}'.format(1, 'a'), '{1}{0}{k!r}'.format('a', n, k='z'), '{:.2f}|{:>4}|{:03d}'.format(1, 'é', 7)
'%s %d %r %%' % ('a', 2.9, 'b'), '%5s|%-5s|%03d|%.1f' % ('a', 'b', 7, 0.25), '%(b)s' % d, '%s' % n, '%s!' | format(1)
d | tojson, u | tojson, u | tojson(ensure_ascii=true), (1, 2) | tojson, {1: 2, none: 3} | tojson, none | tojson
d | tojson(indent=2), [[], {}] | tojson(indent=0), n | tojson(indent='\t')
d | tojson(sort_keys=true, separators=(',', ':')), n | tojson(4)
x | default('a'), '' | default('a'), '' | default('a', true), none | d(1), x | default, x | default(y) is defined
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, first=true), 'a\n\nb' | indent('> ', blank=true)
'12' | int, ' -3.9 ' | int, 'x' | int, 'x' | int(7), 'ff' | int(base=16), 2.9 | int, true | int, none | int
'1.5' | float, 'x' | float, 2 | float, -2 | abs, -2.5 | abs, 2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil')
3 | round, 1250 | round(-2), none | string, d | string, x | string, true | lower, n | upper
['<a>' | safe + '<"&\'>', '<' + '>' | safe, '<' | safe ~ '<', '<' | e | string + '<', '<' | safe | e] | join(' ')
n | sort, n | sort(reverse=true), rows | sort(attribute='k'), ['b', 'A', 'a'] | sort(case_sensitive=true)
d | dictsort, d | dictsort(true, reverse=true), {'a': 2, 'b': 1} | dictsort(by='value'), d | items | list
n | min, n | max, rows | max(attribute='v'), [] | min, n | sum, rows | sum('v', 10), ['a', 'A', 'b'] | unique | list
n | first, n | last, s | first, [] | first, d | first, d | last, n | reverse | list, s | reverse, s | list, x | list
n | join, n | join(', '), rows | join('/', attribute='k'), d | join('+'), x | length, x | items | list
rows | map(attribute='o.p', default=9) | list, n | map('string') | list, ['a'] | map('replace', 'a', 'b') | list
rows | selectattr('v') | list, rows | rejectattr('k', 'equalto', 'b') | list, rows | selectattr('z', 'defined') | list
n | select('odd') | list, n | reject('>', 1) | list, [0, 1] | select | list, none | select | list
1 if [] | select else 0, n | select is sequence, n | select('in', [1]) | first, d.keys() is sequence
x is defined, x is undefined, none is none, s is string, d is mapping, true is boolean, true is integer, 1 is float
true is number, x is iterable, none is iterable, s is sequence, d is sequence, x is sequence, 1 is true, false is false
4 is even, 4 is divisibleby 2, 4 is not divisibleby(3), 'a' is lower, n is sameas n, 0 is sameas false, 1 is in n
range(3) | list, range(5, 0, -2) | list, range(2, 2) | list, range(10)[2::3] | list, range(4) | length, 2 in range(3)
dict(a=1), dict(d, b=2), dict([('a', 1)]), dict(**d), range(*[1, 3]) | list, namespace(a=1), namespace(d).b
strftime_now('%d %b %Y, %H:%M %A %-d'), strftime_now(''), strftime_now is defined
bos_token, eos_token, tools, documents, messages, add_generation_prompt
""".strip().splitlines()

STATEMENTS = [
    "a\n  {% if true %}\n  b\n  {% endif %}\n  {{ 1 }}\n  {# c #}\nd {% if true %} e{% endif %}\n\n",
    "  {% if true %}  {% endif %}x\n  {%+ if true +%}\n{% endif %}\n\t{#+ c +#}\n",
    "a \n {%- if true -%} \n b {{- 1 -}} \u3000\n{#- c -#} d {{+ 2 }}{% endif %}{##}{#-#} e",
    "{% raw %}\n{{ a }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{ a } {{ '}}' }} {{ {'a': {'b': 1}} }} {{ '%}' }} }} {{ 'a\nb' }} {",
    "a\r\n{% if true %}\r\nb{{ '\r\n' }}\rc{% endif %}\r\n",
    "{% if 0 %}a{% elif '' %}b{% elif [0] %}c{% else %}d{% endif %}{% if x: %}e{% else: %}f{% endif %}",
    "{% for i in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last }}{% endfor %}",
    "{% for i in n %}{{ loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b'), loop['index'] }}{% endfor %}",
    "{% for i in n if i > 1 %}{{ i, loop.last }}{% endfor %}{% for i in x %}a{% else %}b{% endfor %}",
    "{% for i in n %}{% if i == 3 %}{% continue %}{% elif i == 2 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% for k, (a, b) in {'k': 'xy'}.items() %}{{ k, a, b }}{% endfor %}{% for c in s %}[{{ c }}]{% endfor %}",
    "{% for i in n %}{% set outer = loop %}{% for j in 1, 2 %}{{ outer.index, loop.index }}{% endfor %}{% endfor %}",
    "{% set a = 1 %}{% for i in n %}{{ a }}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}{{ i }}",
    "{% if true %}{% set a, b = 1, 2 %}{% endif %}{% set a, b = b, a %}{{ a, b }}{% set n = n[1:] %}{{ n }}",
    "{% set ns = namespace(t='', l=[]) %}{% for i in n %}{% set ns.t = ns.t ~ i %}{% set ns.l = ns.l + [i] %}"
    "{% endfor %}{{ ns.t, ns['l'], ns.z }}",
    "{% set a = s + 'a' %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ s, a, b, c, b + b, [n] + [[n]] }}",
    "{% set a %}x{{ 1 }}{% set b = 2 %}{% endset %}{% set c | upper | trim %} y {% endset %}{{ a, b, c }}",
    "{% filter upper | replace('A', '-') %}ab{% endfilter %}{% with n = 1, m = n %}{{ n, m }}{% endwith %}{{ m }}",
    "{% macro f(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ f(1) }}{{ f(1, c=3) }}{{ f(b=1) | length }}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(100) }}",
    "{% macro f() %}{{ g() }}{{ a }}{{ i }}{% set a = 5 %}{% endmacro %}{% macro g() %}g{% endmacro %}"
    "{% set a = 1 %}{% for i in n %}{{ f() }}{% endfor %}{{ a }}",
    "{% macro f() %}[{{ caller(2) }}]{% endmacro %}{% call(k) f() %}{{ k }}{% endcall %}",
    "{% generation %}\na{% set b = 1 %}{% endgeneration %}\n{{ b }}",
    "{% if false %}{{ 1 | no_such_filter }}{% endif %}",
]

FAILURES = r"""
{{ x.y }}
{{ x[0] }}
{{ x + 1 }}
{{ x() }}
{{ x < 1 }}
{{ x in s }}
{{ x | tojson }}
{{ 'a' + 1 }}
{{ 'a' + none }}
{{ n + (1,) }}
{{ -s }}
{{ 1 / 0 }}
{{ 1 % 0 }}
{{ 1 < 'a' }}
{{ 1 in none }}
{{ none | length }}
{{ n | select | length }}
{{ n | select | tojson }}
{{ s | items | list }}
{{ n[::0] }}
{{ tools[1:] }}
{{ {[1]: 2} }}
{{ n.append(1) }}
{{ d.pop('b') }}
{{ s.split('') }}
{{ s.index('z') }}
{{ '-'.join(n) }}
{{ '%s %s' % 1 }}
{{ '{} {}'.format(1) }}
{{ s | trim(1, 2) }}
{{ d | tojson(pretty=true) }}
{{ s | no_such_filter }}
{{ s is no_such_test }}
{{ range(100001) }}
{{ raise_exception('Stop: ' ~ 1) }}
{{ }}
{{ 1 + }}
{{ (1 }}
{{ [1 2] }}
{{ 'a }}
{{ '\x4' }}
{{ a ? b }}
{{ 1
{# a
{% raw %}a
{% if true %}
{% endif %}
{% if true %}{% endfor %}
{% break %}
{% include 'a' %}
{% for i in none %}{% endfor %}
{% for a, b in n %}{% endfor %}
{% set a, b = n %}
{% set d.b = 1 %}
{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}
{% macro f(a) %}{% endmacro %}{{ f(b=2) }}
{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}
""".strip().splitlines()
