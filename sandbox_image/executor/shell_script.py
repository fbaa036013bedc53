"""The bash that runs around each command, and the state that it carries from one to the next."""

import re
import string
from collections.abc import Mapping
from typing import NamedTuple

from sandbox_image.executor.protocol import KIB, MIB, WORKSPACE

# High enough that no script picks them for itself.
GO_FD, SCRIPT_FD, STATE_FD, STATUS_FD, STDERR_FD = range(240, 245)

# Bash runs a script that has no #! line in a fork of itself, reset to a new shell with its own `$$`.
# That costs a fraction of an exec. The script here is the file `bash`, so named for its error messages.
PARENT = (
    f"hash -p bash fresh; trap : HUP INT TERM; while fresh 2>&{STDERR_FD} {STDERR_FD}>&- {STATUS_FD}>&-; "
    f"printf $? >&{STATUS_FD}; read -r -u {GO_FD}; do :; done"
)

# The kernel starts no program whose environment has an entry over 128 KiB.
MAX_VARIABLES = 120 * KIB
MAX_STATE = 1 * MIB

# Bash's own variables, and those that would change how the next shell parses or runs.
_NOT_CARRIED = (
    "BASH|BASH_*|BASHOPTS|BASHPID|__hermetic_*|_|COMP_WORDBREAKS|DIRSTACK|EPOCHREALTIME|EPOCHSECONDS|EUID|"
    "FUNCNAME|FUNCNEST|GROUPS|HISTCMD|HOSTTYPE|IFS|LINENO|MACHTYPE|OPTERR|OPTIND|OSTYPE|PIPESTATUS|"
    "POSIXLY_CORRECT|PPID|PWD|RANDOM|SECONDS|SHELLOPTS|SHLVL|SRANDOM|UID"
)
_EVERY_NAME = " ".join(f'"${{!{letter}@}}"' for letter in string.ascii_letters + "_")

# All on one line: it is then parsed before any alias exists, and a command's errors start at line 1.
# It forks nothing, and it writes a first byte to say that the command is about to start. The state is
# saved once: after the command, in case it replaced the trap, or else by the trap, in case it exited.
DRIVER = " ".join(
    f"""
    __hermetic_save() {{
        builtin local __hermetic_status=$?; __hermetic_names=();
        builtin set +aeuvx;
        __hermetic_saved=1;
        builtin trap '' XFSZ;
        builtin trap - DEBUG ERR RETURN;
        builtin unset -f __hermetic_save;
        for __hermetic_name in {_EVERY_NAME}; do
            case $__hermetic_name in {_NOT_CARRIED}) ;; *) __hermetic_names+=("$__hermetic_name");; esac;
        done;
        {{
            builtin pwd; builtin printf '\\0';
            builtin umask -p; builtin declare -p "${{__hermetic_names[@]:-PATH}}";
            builtin printf '\\0';
            builtin alias -p; builtin declare -f; builtin printf '\\0';
        }} >&{STATE_FD};
        builtin return $__hermetic_status;
    }};
    unset __hermetic_driver; export -n LANG SHELL; BASH_ARGV0=bash;
    read -r -u {GO_FD} _ || exit;
    IFS= read -r -d '' -u {SCRIPT_FD} __hermetic_before;
    IFS= read -r -d '' -u {SCRIPT_FD} __hermetic_command;
    exec {GO_FD}<&- {SCRIPT_FD}<&-;
    printf . >&{STATE_FD};
    trap '{{ [[ $__hermetic_saved ]] || \\__hermetic_save || \\builtin :; }} 2>/dev/null' EXIT;
    __hermetic_saved=;
    eval "$__hermetic_before";
    builtin eval -- "$__hermetic_command";
    {{ __hermetic_save && builtin :; }} 2>/dev/null
    """.split()
)


class ShellState(NamedTuple):
    folder: bytes
    variables: bytes
    definitions: bytes = b""

    @classmethod
    def initial(cls, environment: Mapping[bytes, bytes]) -> "ShellState":
        exports = (b"export " + _quote(name + b"=" + value) + b"\n" for name, value in environment.items())
        return cls(WORKSPACE.encode(), b"umask 022\n" + b"".join(exports))

    def script(self, command: str, folder: bytes, max_file_size: int | None) -> bytes:
        """What the driver reads: how to restore this state, then the command."""
        # Functions come last, so that one named `declare` or `alias` cannot disturb the rest.
        before = [
            b"cd -- " + _quote(folder) + b" || { trap - EXIT; exit 1; }",
            b"" if max_file_size is None else b"ulimit -f %d" % (max_file_size // KIB),
            b"shopt -s extglob",
            b"eval " + _quote(self.variables + self.definitions) + b" 2>/dev/null",
            b"builtin shopt -u extglob; builtin shopt -s expand_aliases",
        ]
        return b"\n".join(before) + b"\0" + command.encode() + b"\0"

    def updated(self, saved: bytes, *, keep_folder: bool) -> tuple["ShellState", str]:
        """The state after a command, with a remark on any part that was too large to carry."""
        *parts, rest = saved.split(b"\0")
        if len(saved) >= MAX_STATE:
            parts += [self.variables, self.definitions][max(len(parts) - 1, 0) :]
        elif rest:
            return self, ""
        if len(parts) != 3:
            return self, ""
        folder, variables, definitions = parts
        remark = ""
        if len(variables) > MAX_VARIABLES or len(saved) >= MAX_STATE:
            variables = self.variables
            remark = "This command's variables or functions are too large to keep for the next one."
        # A read-only variable could never be put right.
        variables = re.sub(rb"(?m)^(declare -[a-zA-Z]*)r", rb"\1g", variables)
        folder = self.folder if keep_folder or not folder else folder.removesuffix(b"\n")
        return ShellState(folder, variables, definitions), remark


def _quote(text: bytes) -> bytes:
    return b"'" + text.replace(b"'", b"'\\''") + b"'"
