// Each script passes the words so far to `restock __complete`, and evaluates neither them nor the answer. The answer is
// what kubectl expects of a plugin: a line of WORD<tab>DESCRIPTION for each suggestion, and then one of these.
export const OFFER_FILES = ":0";
export const NO_FILES = ":4";

// COMP_WORDS is split at = : and @, which are common in a context's name. xargs splits and unquotes as the shell would.
const bash = `_restock() {
  local line=\${COMP_LINE:0:COMP_POINT} words=() word
  local typed=\${line##*[[:space:]]}
  while IFS= read -r word; do
    words+=("$word")
  done < <(xargs printf '%s\\n' <<<"\${line%"$typed"}" 2>/dev/null)
  COMPREPLY=()
  while IFS=$'\\t' read -r word _; do
    case $word in
      ${OFFER_FILES}) ;;
      ${NO_FILES}) compopt +o default 2>/dev/null ;;
      *) COMPREPLY+=("$word") ;;
    esac
  done < <(restock __complete -- "\${words[@]:1}" "$typed" 2>/dev/null)
}
complete -o default -F _restock restock`;

const zsh = `#compdef restock
_restock() {
  local -a lines
  lines=("\${(@f)$(restock __complete -- "\${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
  compset -P 1 '-*='
  if [[ $lines[-1] == ${OFFER_FILES} ]]; then
    _files
  else
    lines=("\${(@)lines[1,-2]/$'\\t'/:}")
    _describe restock lines
  fi
}
if [[ $funcstack[1] == _restock ]]; then _restock; else compdef _restock restock; fi`;

const fish = `function __restock_complete
    set -l words (commandline -opc)
    set -e words[1]
    set -l typed (commandline -ct)
    set -l flag (string match -r -- '^-[^=]*=' "$typed")
    set -l lines (restock __complete -- $words "$typed" 2>/dev/null)
    if test "$lines[-1]" = ${OFFER_FILES}
        set lines (__fish_complete_path (string replace -r -- '^-[^=]*=' '' "$typed"))
    else
        set lines (string match -v -- ${NO_FILES} $lines)
    end
    string join \\n -- "$flag"$lines
end
complete -c restock -f -a '(__restock_complete)'`;

const kubectl = `#!/bin/sh
# Completes \`kubectl restock\`, as an executable named kubectl_complete-restock on the PATH.
exec kubectl-restock __complete -- "$@"`;

export const SCRIPTS = { bash, zsh, fish, kubectl };
