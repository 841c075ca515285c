import codecs

import pytest

from rackvet.config.document import MAX_BYTES, read_document

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 25))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 25))
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    "content",
    [
        b"a: caf\xc3\xa9\nb: [1]\n",
        codecs.BOM_UTF8 + b"a: caf\xc3\xa9\r\nb: [1]\r\n",
        "a: café\nb: [1]".encode("utf-16"),
        b'---\n{"a": "caf\\u00e9", "b": [1]}\n...\n',
    ],
)
def test_reads_files_as_editors_save_them(write, content):
    assert read_document(write("f.yml", content)).data == {"a": "café", "b": [1]}


def test_words_dates_and_keys_stay_as_written(write):
    document = read_document(write("f.yml", "on: [off, no, 2026-01-02, =, true, 3, ~]\n0: x"))
    assert document.data == {"on": ["off", "no", "2026-01-02", "=", True, 3, None], "0": "x"}


def test_merged_keys_keep_their_lines_and_can_be_overridden(write):
    document = read_document(write("f.yml", "a: &a\n  x: 1.10\n  y: 2.10\nb: &b\n  <<: *a\n  y: 3\nc: *b"))
    assert document.data["c"] == {"x": 1.1, "y": 3}
    assert document.misread_under(("c",)) == [("c", "x")]
    assert (document.lines["b", "x"], document.lines["b", "y"]) == (2, 6)


@pytest.mark.parametrize(
    ("content", "start", "words"),
    [
        ("a: 1\nb: 2\na: 3", "f.yml:3:", "duplicate key 'a'; merge it with line 1"),
        ("a:\n\tb: 1", "f.yml:2:", "not tabs"),
        ("a: 1\nb: {{ x }}", "f.yml:2:", "quotes"),
        ("a: 1\nb: {{ x }}/y", "f.yml:2:", "quotes"),
        ("a:\N{NO-BREAK SPACE}1\nb: 2", "f.yml:2:", "line 1 has a no-break space"),
        ("a: 1\nnodes: @login", "f.yml:2:", "quotes"),
        ("a: 1\nrun: echo a: b", "f.yml:2:", "quotes"),
        ('a: 1\nb: "open\nc: 2\nd: 3\n', "f.yml:2:", "quoted scalar"),
        ("a: 1\n---\nb: 2", "f.yml:2:", "single document"),
        ("a: 1\nb: !!python/object/apply:os.system [id]", "f.yml:2:", "not supported"),
        ("a: 1\nrun: ! grep -q x /etc/y", "f.yml:2:", "quotes"),
        (b"a: 1\nb: caf\xe9\n", "f.yml:2:", "save it as UTF-8"),
        ("a: 0x_", "f.yml", "not valid YAML"),
        ("#" * (MAX_BYTES + 1), "f.yml:", "limit of 256 KB"),
        ("[" * 40 + "]" * 40, "f.yml:1:", "limit of 32 levels"),
        (ALIAS_CHAIN, "f.yml:", "limit of 32 levels"),
        (BOMB, "f.yml:", "limit of 20,000 values"),
        (MERGE_BOMB, "f.yml:", "limit of 20,000 values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 30}]", "f.yml:2:", "limit of 20,000 values"),
        ("a: &a [*a]", "f.yml:1:", "limit of 20,000 values"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_refuses_with_a_place_and_a_cause(write, refusal, content, start, words):
    message = refusal(read_document, write("f.yml", content))
    assert message.startswith(start)
    assert words in message


def test_a_missing_file_is_named(tmp_path, refusal):
    assert refusal(read_document, tmp_path / "f.yml") == "f.yml: No such file or directory"
