"""Requests that cost far more than their size suggests. Each function returns a JSON body.

Those about schemas are costly only on a route whose `schemas` quirk is not "any".
"""

import json

PATHS = {"responses": "/v1/responses", "messages": "/v1/messages", "chat": "/v1/chat/completions"}


def _body(model, **fields):
    return json.dumps({"model": model, **fields}, separators=(",", ":")).encode()


def _responses(model, **fields):
    return _body(model, **{"input": "hi", "store": False} | fields)


def _conversation(model, client, messages, **fields):
    if client == "responses":
        return _responses(model, input=messages, **fields)
    return _body(model, messages=messages, max_tokens=100, **fields)


def _with_schema(model, schema, copies=1, strict=False):
    tool = {"type": "function", "parameters": schema, "strict": strict}
    return _responses(model, tools=[tool | {"name": f"f{n}"} for n in range(copies)])


def wide_union(model, count=8000):
    """A root `anyOf` of `count` references to one definition of `count` properties."""
    wide = {"properties": {f"p{n}": {} for n in range(count)}}
    return _with_schema(model, {"anyOf": [{"$ref": "#/$defs/a"}] * count, "$defs": {"a": wide}})


def repeated_definition(model, count=40_000, copies=1):
    """Tools with 19 references each to an `anyOf` of `count` branches."""
    properties = {f"p{n}": {"$ref": "#/$defs/a"} for n in range(19)}
    definitions = {"a": {"anyOf": [{"title": f"branch {n:05}"} for n in range(count)]}}
    schema = {"type": "object", "properties": properties, "$defs": definitions}
    return _with_schema(model, schema, copies)


def nested_tuples(model, depth=40):
    """A strict schema whose `prefixItems` nest, which Claude can take only as a description."""
    schema = {"type": "string"}
    for _ in range(depth):
        schema = {"type": "array", "prefixItems": [schema]}
    return _with_schema(model, {"type": "object", "properties": {"a": schema}}, strict=True)


def long_namespace(model, length=500_000, count=15_000):
    """A namespace with a name of `length` bytes and `count` functions."""
    tools = [{"type": "function", "name": f"f{n}"} for n in range(count)]
    return _responses(model, tools=[{"type": "namespace", "name": "n" * length, "tools": tools}])


def many_tools(model, count=50_000, client="responses"):
    """`count` functions, each with a schema of its own."""
    tools = []
    for n in range(count):
        name, schema = f"f{n}", {"type": "object", "properties": {f"p{n}": {"type": "string"}}}
        shapes = {
            "responses": {"type": "function", "name": name, "parameters": schema},
            "messages": {"name": name, "input_schema": schema},
            "chat": {"type": "function", "function": {"name": name, "parameters": schema}},
        }
        tools.append(shapes[client])
    return _conversation(model, client, [{"role": "user", "content": "hi"}], tools=tools)


def many_selectors(model, count=1400):
    """`count` functions in a namespace that `tool_choice` names `count` times."""
    namespace = {"type": "namespace", "name": "n"}
    tools = [{"type": "function", "name": f"f{n}"} for n in range(count)]
    choice = {"type": "allowed_tools", "tools": [namespace] * count}
    return _responses(model, tools=[namespace | {"tools": tools}], tool_choice=choice)


def many_values(model, count=30_000_000, client="responses", value=b"0"):
    """An unknown field that holds `count` values; 60 MB as it is, and 6 KB as zstd."""
    opening = _conversation(model, client, [{"role": "user", "content": "hi"}])[:-1]
    return b'%b,"x":[%b%b]}' % (opening, (value + b",") * (count - 1), value)


def many_fields(model, count=500_000, client="responses"):
    """`count` unknown fields at the top level."""
    fields = {f"f{n}": 0 for n in range(count)}
    return _conversation(model, client, [{"role": "user", "content": "hi"}], **fields)


def many_messages(model, count=300_000, client="responses"):
    """`count` messages of one letter."""
    pair = [{"role": "assistant", "content": "a"}, {"role": "user", "content": "u"}]
    return _conversation(model, client, pair * (count // 2))


def many_parts(model, count=300_000, client="responses"):
    """One message of `count` parts."""
    part = {"type": "input_text" if client == "responses" else "text", "text": "a"}
    return _conversation(model, client, [{"role": "user", "content": [part] * count}])


def _call_and_result(client, call_id, arguments, output):
    if client == "messages":
        call = {"type": "tool_use", "id": call_id, "name": "f", "input": json.loads(arguments)}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": output}
        return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    function = {"name": "f", "arguments": arguments}
    if client == "chat":
        call = {"id": call_id, "type": "function", "function": function}
        return [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": output},
        ]
    return [
        {"type": "function_call", "call_id": call_id, **function},
        {"type": "function_call_output", "call_id": call_id, "output": output},
    ]


def many_calls(model, count=60_000, client="responses", output="ok", same_id=False):
    """`count` calls with their results, which all have one id if `same_id`."""
    messages = [{"role": "user", "content": "hi"}]
    for n in range(count):
        messages += _call_and_result(client, f"call_{0 if same_id else n}", "{}", output)
    return _conversation(model, client, messages)


def dense_arguments(model, count=30_000_000, client="responses"):
    """A call whose arguments, which are JSON in a string but for Messages, hold `count` zeros."""
    arguments = '{"a":[' + "0," * (count - 1) + "0]}"
    return _conversation(model, client, _call_and_result(client, "call_0", arguments, "ok"))


def long_text(model, size=60_000_000, client="responses", ending=""):
    """One message of `size` bytes. An emoji as its `ending` makes Python take four a letter."""
    text = "All work and no play, all day.\n" * (size // 32) + ending
    return _conversation(model, client, [{"role": "user", "content": text}])


def large_image(model, size=60_000_000, client="responses"):
    """An inline image of `size` bytes."""
    data = "iVBORw0KGg".ljust(size, "A")
    url = f"data:image/png;base64,{data}"
    source = {"type": "base64", "media_type": "image/png", "data": data}
    parts = {
        "responses": {"type": "input_image", "image_url": url},
        "messages": {"type": "image", "source": source},
        "chat": {"type": "image_url", "image_url": {"url": url}},
    }
    return _conversation(model, client, [{"role": "user", "content": [parts[client]]}])
