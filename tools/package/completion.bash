# Flags and their choices come from --help. Anything else completes as a file.
_tcc_tensor() {
  local commands="check run tune inspect doctor operators" command=() help choices flag
  local word=${COMP_WORDS[COMP_CWORD]}
  [[ " $commands " == *" ${COMP_WORDS[1]} "* ]] && ((COMP_CWORD > 1)) && command=("${COMP_WORDS[1]}")
  help=$("$1" "${command[@]}" --help 2>/dev/null)

  # Bash makes a word of the = in --mode=train.
  flag=${COMP_WORDS[COMP_CWORD - 1]}
  [[ $word == = ]] && word=
  [[ $flag == = ]] && flag=${COMP_WORDS[COMP_CWORD - 2]}
  if [[ $flag == --* && $help =~ "$flag "([a-z0-9]+(\|[a-z0-9]+)+) ]]; then
    choices=${BASH_REMATCH[1]//|/ }
  elif [[ $word == -* ]]; then
    choices=$(grep -E '^  -' <<<"$help" | grep -oE '^ *(-.,)?--[a-z0-9-]+' | grep -oE -- '--.*')
  elif ((COMP_CWORD == 1)); then
    choices="$commands $(compgen -f -- "$word")"
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _tcc_tensor tcc-tensor
[[ $(tcc --version 2>/dev/null) == "tcc "[0-9]* ]] && complete -o default -F _tcc_tensor tcc
