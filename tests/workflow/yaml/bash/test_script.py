"""A value is data, not shell code. In these scripts, § is a placeholder. WF_TEST_BASH names another bash."""

import os
import random
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workflow.yaml.bash import ScriptError, assignment, compile_script

BASH = os.environ.get("WF_TEST_BASH", "bash")
STRICT = "set -euo pipefail; shopt -s inherit_errexit"
HOSTILE = [
    *["plain", "", " two  words ", "it's", '"', "'", "\\", "a\\", "\\n", "*", "?", "[a-z]", "&", "\\&", "~"],
    *["$(touch ran)", "`touch ran`", "'; touch ran; '", '"; touch ran; "', "a[$(touch ran)]", "$HOME", "-n"],
    *[
        "\nEND\n_WF_END\ntouch ran\n",
        "\ttab",
        ")",
        "}",
        "{a,b}",
        "#",
        "%",
        "!",
        "/",
        "日本語",
        "a\r",
        "[0]=x",
    ],
    *["\x01", "\x7f", "a\x01\x7fb"],
]


def compiled(script):
    return compile_script(script.split("§"))


def program(script, *values):
    """Each value is a text, a list or None."""
    words = [[] if value is None else [value] if isinstance(value, str) else value for value in values]
    return "\n".join([*(assignment(*numbered) for numbered in enumerate(words)), compiled(script).body])


@pytest.fixture
def bash(tmp_path):
    """Runs programs in one bash, and returns what each printed."""

    def run(*programs):
        script = tmp_path / "script.sh"
        script.write_text(STRICT + "".join(f"\n{text}\nprintf '\\0'" for text in programs), newline="")
        done = subprocess.run([BASH, script], cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
        assert not (tmp_path / "ran").exists()
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().split("\0")[:-1]

    return run


# In what is printed, § is the value.
CONTEXTS = {
    "printf '<%s>' a§b": "<a§b>",
    "printf '<%s>' \"§\" '§' $'§'": "<§><§><§>",
    "printf '<%s>' \"\"§ §''": "<§><§>",
    "printf '<%s>' \"it's §\" 'say \"§\"' $'\\'§\\t'": "<it's §><say \"§\"><'§\t>",
    "printf '<%s>' $§ \"$§\" '$§' \\$§ \\\\§ '\\§'": "<$§><$§><$§><$§><\\§><\\§>",
    'v=1; printf "<%s>" $v§ "$v§" $#§ a#§': "<1§><1§><0§><a#§>",
    'x=§; export y=§; f() { local z=§; printf "<%s>" "$x" "$y" "$z"; }; f': "<§><§><§>",
    'printf "<%s>" "$(printf %s "$(printf %s \'§\' .)")"': "<§.>",
    'printf "<%s>" "`printf %s \\"§\\" \'§\' .`"': "<§§.>",
    'x=`printf %s "\\`printf %s $§ .\\`"`; printf %s "$x"': "$§.",
    "cat <(printf %s '§')": "§",
    'printf "<%s>" ${no:-a§} "${no:-§}" "${no:-"§"}" "${no:-\'§\'}" ${no:-\'§\'}': "<a§><§><§><'§'><§>",
    'printf "<%s>" "${no:-$\'\\t§\'}"': "<\t§>",
    'v=axb; printf "<%s>" "${v/x/§}" "${v/x/\'§\'}" "${v//x/"§"}"': "<a§b><a§b><a§b>",
    'v=§.§; printf "<%s>" "${v#§}" "${v%§}" "${v/§.§/y}"': "<.§><§.><y>",
    'v=zzz; printf "<%s>" "${v#z§z§z§z}" "${v/zz§zz/y}"': "<zzz><zzz>",
    "[[ § == § && x§ =~ ^x§$ && x§ =~ ^(y|x§)$ && ! xyz == x§ && ! xyz =~ ^x§$ ]] && printf yes": "yes",
    "case x§ in y§) printf no;; (z | x§) printf yes;; esac": "yes",
    "case xyz in x§) printf no;; *) printf yes;; esac": "yes",
    "printf %s \"$(case a in b) ;; a) printf %s '§';; esac; printf .)\" '§'": "§.§",
    "# it's § here\nprintf %s '§' # and \"there\nprintf %s '§'": "§§",
    "printf %s \"$(# it's )\nprintf %s '§' .)\"": "§.",
    "cat <<< §; cat <<<'§'": "§\n§\n",
    "cat <<END\n'§' \"§\" $§ # §\n§\nEND": "'§' \"§\" $§ # §\n§\n",
    'cat <<END\n$(printf %s \'§\' .) `printf %s "§" .` ${no:-§} ${no:-"§"}\nEND': "§. §. § §\n",
    "v=§.; cat <<END\n${v#§} ${v/%./§}\nEND": ". §§\n",
    "cat <<END\na\\\nEND\n'§'\nEND": "aEND\n'§'\n",
    "cat <<-END\n\t§\n\tEND\nprintf %s '§'": "§\n§",
    "cat <<'END'\n$1 `id` \\ \\$ \\§ $§ '§' \\\n_WF_END\nEND": "$1 `id` \\ \\$ \\§ $§ '§' \\\n_WF_END\n",
    'cat <<-"THE END"\n\t$1 §\\\n\tTHE END': "$1 §\\\n",
    "cat <<\\A; cat <<B; printf %s '§'\n$a §\nA\nit's $((1 << 2)) §\nB": "$a §\nit's 4 §\n§",
    "cat <<'A'\nit's\nA\nprintf %s '§'": "it's\n§",
    "printf %s \"$(cat <<'END'\n$a §.\nEND\n)\"": "$a §.",
    "(( 1 << 2 )); printf %s '§'\nprintf %s '§'": "§§",
    "((printf %s '§'); printf .); printf %s \"$((printf %s '§'); printf .)\"": "§.§.",
    'a=(x§ # it\'s\n [5]=§); printf "<%s>" "${a[@]}"': "<x§><§>",
    "printf %s § \\\n '§'": "§§",
    "printf %s § | awk '{ n += 1 } END { printf \"$1\" }'": "$1",
}


@pytest.mark.parametrize("script", CONTEXTS)
def test_a_value_arrives_intact_and_an_absent_one_is_empty(bash, script):
    values = [*HOSTILE, None]
    printed = bash(*(program(script, *[value] * script.count("§")) for value in values))
    assert printed == [CONTEXTS[script].replace("§", value or "") for value in values]
    assert not any(slot.arithmetic for slot in compiled(script).slots)


@pytest.mark.parametrize(
    "script",
    [
        "show §",
        "show \\\n§\\\n",
        "A=1 show 2>&1 §",
        'a=( § ); show "${a[@]}"',
        'declare -a a=(§); show "${a[@]}"',
        'for x in §; do show "$x"; done',
        'printf %s "$(show §)"',
        'printf %s "`show §`"',
        "cat <(show §)",
        "case a in a) show §;; esac",
        "if ! { show §; }; then false; fi",
    ],
)
def test_a_list_that_stands_alone_is_one_word_an_item(bash, script):
    show = 'show() { for word; do printf "<%s>" "$word"; done; }'
    lists = [[], [""], ["a b"], HOSTILE]
    printed = bash(show, *(program(script, items) for items in lists))
    assert printed[1:] == ["".join(f"<{item}>" for item in items) for items in lists]
    assert compiled(script).slots[0].alone


def test_absent_values_leave_no_word(bash):
    script = 'v=1; set -- § §§ ${no:-§} ${v:+-2 §}; printf "<%s>" "$@"'
    assert bash(program(script, *[None] * 5)) == ["<-2>"]


@pytest.mark.parametrize(
    "script",
    [
        *["x=§", "x=§ tool", "export x=§", 'echo "§"', "echo '§'", "echo a§", "echo §.bam", "echo ${v:-§}"],
        *["cat <<< §", "cat < §", "echo > §", "echo 2>> §", "echo &> §", "echo >| §", "cat <<E\n§\nE"],
        *["[[ -e § ]]", "[[ a && ( § ) ]]", "case § in a) ;; esac", "case a in § ) ;; esac", "echo $(( § ))"],
        *["case a in a) ;; b | § ) ;; esac", "echo @(a| § )", "# §"],
    ],
)
def test_a_list_may_not_stand_where_bash_takes_one_word(script):
    assert not compiled(script).slots[0].alone


ARITHMETIC = {
    "echo $(( § + 1 ))": "3",
    'echo "$(( (§) * 2 ))"': "4",
    'echo $(( "§" ))': "2",
    "echo $(( ${no:-§} ))": "2",
    "echo $[§ + 1]": "3",
    "(( n = § )); echo $n": "2",
    "if ((§ > 1)); then echo yes; fi": "yes",
    "for ((i = §; i < 3; i++)); do echo $i; done": "2",
    "cat <<E\n$((§))\nE": "2",
    "echo `echo $((§))`": "2",
    'a=(x y z); echo "${a[§]}"': "z",
    "a=(x y zz); echo ${#a[§]}": "2",
    "a[§]=x; echo ${!a[@]}": "2",
    "a[1 + §]+=x; echo ${!a[@]}": "3",
    "a=([§]=x); echo ${!a[@]}": "2",
    "declare a[§]=x; echo ${!a[@]}": "2",
    "a=(x y z); unset 'a[§]'; echo ${a[@]}": "x y",
    "a=(x y z); [[ -v a[§] ]] && echo yes": "yes",
    "v=abcde; echo ${v:§:§}": "cd",
    'a=(x y z); echo "${a[@]:§}"': "z",
    "[[ § -eq 2 && 1 -lt '§' && !(\"§\" -ge 3) ]] && echo yes": "yes",
    "time [[ ${no:-§} -ne 1 ]] && echo yes": "yes",
    'let n=§ "m = § + 1"; echo $n $m': "2 3",
    "builtin let n=§; echo $n": "2",
    "declare -i n=§+1; echo $n": "3",
    "f() { local -ri n=§; echo $n; }; f": "2",
    "f() { n+=§; }; declare -i n=1; f; echo $n": "3",
    "declare -ai a=(§+1); echo $a": "3",
    "declare -i n; for n in §; do echo $n; done": "2",
    "OPTIND=§; echo $OPTIND": "2",
}


@pytest.mark.parametrize("script", ARITHMETIC)
def test_a_value_that_bash_evaluates_is_marked_as_arithmetic(bash, script):
    assert all(slot.arithmetic for slot in compiled(script).slots)
    assert bash(program(script, *["2"] * script.count("§"))) == [ARITHMETIC[script] + "\n"]


@pytest.mark.parametrize(
    "script",
    [
        *["echo $(( $(wc -l < §) / 4 ))", "[[ $(wc -l < §) -gt 0 ]]", "[ § -eq 1 ]", "ls chr[§]", "a[1]=§"],
        *["echo let §", "echo '$((§))'", "cat <<'E'\n$((§))\nE", "[[ § == 1 && 1 -eq 1 ]]", "local n=§"],
        *["read -r -d § line < §", "read -rd§ line", "printf -v x %s §", "printf '%s' -v §", "tool §=1"],
        *["declare -i n; m=§", "echo ${a[0]:-§}", "declare a[1]=§", "env §=1 tool", "echo {§,b}"],
    ],
)
def test_text_is_accepted_where_bash_does_not_evaluate_it(script):
    assert not any(slot.arithmetic for slot in compiled(script).slots)


def test_placeholders_in_comments_are_marked():
    slots = compiled("# §\necho § a#§ '#§' ${#v}§ # § §\ncat <<E\n# §\nE").slots
    assert [slot.comment for slot in slots] == [True, False, False, False, False, True, True, False]


REFUSED = {
    "backslash": ["echo \\§", 'echo "\\§"', "echo $'\\§'", "cat <<E\n\\§\nE", "echo `echo \\\\§`"],
    "delimiter": ["cat <<§", "cat <<- 'E§'"],
    "name of a shell variable": [
        *["§=1", "a=1 x_§=1 tool", "echo ${§}", "echo ${x_§:-a}", "echo ${!§}", "echo ${#§}", "export §=1"],
        *["declare §", 'local "x§=1"', "for § in a; do :; done", "read -r §", "read -ra §", "unset §"],
        *["mapfile -t §", "printf -v § x", "[[ -v § ]]", "[ -v § ]", "declare -n r=§", "getopts a §"],
    ],
    "is an array": ["declare -a a=§", 'local -A a="(§)"', "a=(); declare a=§"],
    "range in braces": ["echo {1..§}", "echo chr{§..22}.fa"],
}


@pytest.mark.parametrize(("cause", "script"), [(cause, one) for cause in REFUSED for one in REFUSED[cause]])
def test_what_cannot_be_made_safe_is_refused(cause, script):
    with pytest.raises(ScriptError, match=cause) as caught:
        compiled("echo §\n" + script)
    assert caught.value.index == 1


@pytest.mark.parametrize("opener", ["$(", "$((", '"${a:-', "(", "a[$("])
def test_endless_nesting_is_refused(opener):
    with pytest.raises(ScriptError, match="nested too deeply"):
        compiled(opener * 5000 + "§")


def test_brackets_that_only_look_like_arithmetic_do_not_take_exponential_time():
    assert compiled("$((a " * 40 + "§" + ") )" * 40).slots[0].alone


# A fragment is a piece of script, the values of its placeholders, and the text that it stands for.
# A maker draws one at random. Hypothesis draws from so nested a grammar too slowly.
def one_of(*makers):
    return lambda draw: draw.choice(makers)(draw)


def within(script, maker, text="{}"):
    before, after = script.split("…")

    def make(draw):
        inner, values, meaning = maker(draw)
        return before + inner + after, values, text.format(meaning)

    return make


def run_of(literals, *others):
    def literal(draw):
        script = draw.choice(list(literals))
        return script, [], literals[script]

    def make(draw):
        parts = [one_of(literal, *others)(draw) for _ in range(draw.randint(1, 3))]
        scripts, values, texts = zip(*parts, strict=True)
        return "".join(scripts), [value for some in values for value in some], "".join(texts)

    return make


def backticked(maker):
    def make(draw):
        script, values, text = maker(draw)
        return "`" + script.replace("\\", "\\\\").replace("`", "\\`") + "\nprintf .`", values, text + "."

    return make


def hole(draw):
    noise = "".join(draw.choices("ab '\"\\$`(){}[]*&;#\n\t", k=draw.randint(0, 6)))
    value = draw.choice([draw.choice(HOSTILE), noise])
    return "§", [value], value


def nested_commands(depth, outermost=False):
    """Inside a substitution it leaves out three things that bash 5.2 misreads even with no placeholder:
    a quoted $( within backticks, $'...' in a default value, and a backslash in an array.
    Bash also misreads about 1 draw in 500 of the rest, so try a new seed's failure with ${var} typed in."""
    expansions = [hole, within("$…", hole, "${}"), within("${no:-…}", hole), within("${one/x/…}", hole)]
    if depth:
        inner = nested_commands(depth - 1)
        expansions += [within("$( …\nprintf .)", inner, "{}."), backticked(inner)] * 2
    double = run_of({"'": "'", " # ": " # ", "\\$": "$", "\\\\": "\\", ")": ")"}, *expansions)
    opener = "$(" if outermost else "("
    single = run_of({'"': '"', opener: opener, "\\": "\\", "`": "`", " #": " #"}, hole)
    ansi = run_of({"\\'": "'", "\\t": "\t", '"': '"', "$": "$"}, hole)
    quoted = [within('"…"', double), within("'…'", single), within("$'…'", ansi)]
    word = run_of({"a": "a", "\\'": "'", "a#": "a#", "\\ ": " "}, hole, *quoted)
    tame = word if outermost else run_of({"a": "a", "a#": "a#"}, hole, *quoted[:2])
    end = f"END{depth}"
    return one_of(
        within("printf %s …", word),
        within("printf %s ${no:-…}", tame),
        within('v=…; printf %s "$v"', word),
        within('a=(…); printf %s "${a[@]}"', tame),
        within("cat <<< …", word, "{}\n"),
        within("# it's \"\ncase a in b) ;; a) printf %s …;; esac", word),
        within("cat <(printf %s …)", word),
        within(f"cat <<{end}\n…\n{end}", double, "{}\n"),
        within(f"cat <<'{end}'\n…\n{end}", single, "{}\n"),
    )


@pytest.mark.parametrize("seed", range(4))
def test_hostile_values_arrive_intact_in_nested_contexts(bash, seed):
    draw, command = random.Random(seed), nested_commands(2, outermost=True)
    fragments = [command(draw) for _ in range(200)]
    printed = bash("one=x", *(program(script, *values) for script, values, _ in fragments))
    for (script, values, text), arrived in zip(fragments, printed[1:], strict=True):
        assert arrived == text, (script, values)


TOKENS = [
    *"§§§§'\"`\\$(){}[]#;&|<>= \n\ta",
    *["$(", "$((", "))", "${", "${a:-", "${a/", "$'", "<<E", "<<'E'", "<<-", "\nE\n", "<<<", "[[ ", " ]]"],
    *["case ", " in ", ";;", "esac", "for ", "a=(", "a[", "]=", " =~ ", " -eq ", "declare -i ", "\\\n"],
]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(TOKENS), max_size=25).map("".join))
def test_an_unbalanced_script_is_compiled_or_refused(script):
    try:
        result = compiled(script)
    except ScriptError as error:
        assert 0 <= error.index < script.count("§")
    else:
        assert len(result.slots) == script.count("§")
        assert all(f"{{_wf{index}" in result.body for index in range(len(result.slots)))
