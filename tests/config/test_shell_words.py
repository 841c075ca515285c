import subprocess

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rackvet.config.shell_words import root_commands
from rackvet.config.variables import Variables
from tests.support.required import program

# Each prints its value between < and >, once.
CONTEXTS = [
    "printf '<%s>' {{ v }}",
    'printf %s "<{{ v }}>"',
    "printf %s '<{{ v }}>'",
    "printf %s \\<{{ v }}\\>",
    'printf %s "$(printf "<%s>" {{ v }})"',
    """printf %s "$( (:); printf %s '<{{ v }}>')" """,
    """: "it's" 'a "' \\' \\" '\\' \\\\'x'; printf '<%s>' {{ v }}""",
    """: $# a#'b' # it's {{ v }}\nprintf '<%s>' {{ v }}""",
    """: "`echo "'"`" $((1 << (2))); printf '<%s>' {{ v }}""",
    """: <<-'END'\n\tit's\n\tEND\nprintf '<%s>' {{ v }}""",
    "case a in a) printf '<%s>' {{ v }} ;; esac",
    'x={{ v }}; printf %s "<$x>"',
]
PIECES = [*"'\"\\`$ \n\t;|&*?#(){}<>!~é-a", "$(echo x)", "`echo x`", "$HOME", "{{ v }}", "$rackvet_1", "END"]


def render(template, value):
    return Variables({}, {"v": value}).render_command(template)


@pytest.mark.parametrize("shell", ["sh", "bash"])
@given(value=st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
@example(value="")
@example(value="'; echo x; '")
def test_a_value_stays_data_in_every_context(shell, value):
    command = render("\n".join(CONTEXTS), value)
    done = subprocess.run([program(shell), "-c", command], capture_output=True, encoding="utf-8", cwd="/")
    assert (done.stdout, done.stderr) == (f"<{value}>" * len(CONTEXTS), "")


def test_a_list_gives_a_word_an_item():
    command = render("printf '<%s>' {{ v }} \"{{ v }}\"", ["a b", 1, True])
    assert subprocess.check_output(["sh", "-c", command], text=True) == "<a b><1><true><a b 1 true>"


@pytest.mark.parametrize(
    "template", ["echo `echo {{ v }}`", "echo $(( (1) + {{ v }} ))", "cat <<E\n{{ v }}\nE", "cat <<'E'\n{{ v }}\nE"]
)
def test_where_quoting_cannot_work_only_plain_values_go(template):
    assert render(template, 7) == template.replace("{{ v }}", "7")
    with pytest.raises(ValueError, match="assign it first"):
        render(template, "a[$(echo x)]")


@pytest.mark.parametrize("value", ["a\0b", b"\xff".decode(errors="surrogateescape")], ids=ascii)
def test_what_is_not_text_is_refused(value):
    with pytest.raises(ValueError, match="NUL"):
        render("echo {{ v }}", value)


@pytest.mark.parametrize(
    ("command", "root"),
    [
        ("as_root dmidecode -t 17", ["dmidecode -t 17"]),
        ("as_root dmidecode -t '17' 2>/dev/null | grep -c Size", ["dmidecode -t 17"]),
        ('n=$(as_root dmesg); as_root cat \\\n  "$f" && as_root dmesg # why', ["dmesg", 'cat "$f"']),
        ("as_root sh -c 'a; b'", ["sh -c 'a; b'"]),
        ("# as_root reboot\nhas_root id; ./as_root id", []),
    ],
)
def test_the_commands_that_need_root_are_found(command, root):
    assert list(root_commands(command)) == root
