# shellcheck shell=bash
# Completion for bash. Commands and options come from --help, so they match the installed version.

# _spillway_options PROGRAM COMMAND
_spillway_options() {
    local command commands=("$2")
    [[ $2 == plan ]] && commands+=(run)
    for command in "${commands[@]}"; do
        "$1" "$command" --help 2>/dev/null
    done | grep -E '^(usage:|  +[-[])' | grep -oE '(^  -[A-Za-z]\b|--[a-z][a-z-]*)' |
        if [[ $2 == plan ]]; then grep -vx -e --mpi; else cat; fi
    echo --help
}

# _spillway_words PROGRAM WORD PREVIOUS: prints nothing where a file's name is expected.
_spillway_words() {
    local command=${COMP_WORDS[1]}
    if ((COMP_CWORD == 1)); then
        "$1" --help 2>/dev/null | awk '/^  [a-z]/ { print $1 }'
        echo --help --version
    elif [[ $3 == --device ]]; then
        echo gpu cpu all opencl: cuda:
    elif [[ $3 == --type ]]; then
        echo {,u}int{8,16,32,64} float{16,32,64} bool
    elif [[ $3 == --suppress ]]; then
        "$1" check --help 2>/dev/null | sed '1,/^Classes:/d'
    elif [[ $2 == raw,* ]]; then
        echo raw,offset= raw,big-endian:
    elif [[ $2 == -* ]]; then
        _spillway_options "$1" "$command"
    elif [[ $3 == reduce ]]; then
        "$1" reduce --help 2>/dev/null | awk 'NR == 1 { gsub(/\|/, " ", $4); print $4 }'
    fi
}

_spillway() {
    local program=${1/#\~/$HOME}
    COMPREPLY=()
    if [[ $3 == -- ]]; then
        mapfile -t COMPREPLY < <(compgen -c -- "$2")
    elif [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " != *' -- '* ]]; then
        mapfile -t COMPREPLY < <(compgen -W "$(_spillway_words "$program" "$2" "$3")" -- "$2")
    fi
    # A device's number follows its colon, as a raw file's name or offset follows its option.
    [[ ${COMPREPLY[*]} != *[:=] ]] || compopt -o nospace 2>/dev/null
    return 0
}

complete -o default -F _spillway spillway
