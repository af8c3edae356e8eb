# shellcheck shell=bash
# Bash completion for dlrun. With nothing to offer, it leaves the word to bash's own file names.

_dlrun() {
    local -A value_names=(
        # table: options
        # end of table
        # table: flags
        # end of table
        # table: paddle-flags
        # end of table
    )
    # COMP_WORDS is also split at = and :, which values contain.
    local line=${COMP_LINE:0:COMP_POINT} words current='' word flag='' choices=() offers=()
    read -ra words <<<"$line"
    if [[ $line != *[[:space:]] ]]; then
        current=${words[-1]}
        unset 'words[-1]'
    fi
    COMPREPLY=()

    for word in "${words[@]:1}"; do
        if [[ -n $flag ]]; then
            flag=
        elif [[ $word != -* || $word == -- ]]; then
            return # The rest is the program's.
        elif [[ -n ${value_names[${word//_/-}]:-} ]]; then
            flag=$word
        fi
    done
    if [[ -z $flag && $current == --*=* ]]; then flag=${current%%=*} current=${current#*=}; fi

    if [[ -n $flag ]]; then
        # Capitals stand for any value.
        IFS='|' read -ra choices <<<"${value_names[${flag//_/-}]:-}"
        for word in "${choices[@]}"; do
            if [[ $word =~ ^[[:lower:][:digit:]-]+$ ]]; then offers+=("$word"); fi
        done
    elif [[ $current == -* ]]; then
        offers=("${!value_names[@]}")
    fi
    mapfile -t COMPREPLY < <(compgen -W "${offers[*]}" -- "$current")
}

complete -o default -F _dlrun dlrun
