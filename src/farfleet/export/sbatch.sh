set -eu

ff_fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

[ $# -eq 0 ] || ff_fail 'this script takes no arguments. Use SBATCH_PARTITION, SBATCH_ACCOUNT and the like.'

# Every value must be there before the first submission. Each is then passed on only to the tasks that have it.
ff_missing=
for ff_key in $ff_keys; do
    if eval "[ \"\${$ff_key+set}\" ]"; then
        eval "ff_value=\$$ff_key; unset $ff_key; $ff_key=\$ff_value"
    else
        ff_missing="$ff_missing $ff_key"
    fi
done
[ -z "$ff_missing" ] || ff_fail "the tasks need these variables, which are not set:$ff_missing. Nothing was submitted."

# The record is beside the script, so that a second run finds it from any folder.
CDPATH='' cd -P -- "$(dirname -- "$0")"
mkdir -p "$ff_folder"
mkdir "$ff_folder/lock" || ff_fail "another run is submitting. If none is, remove $PWD/$ff_folder/lock."
trap 'rmdir "$ff_folder/lock"' EXIT
trap 'exit 1' HUP INT PIPE TERM

# Slurm reads a log's path as a pattern. A backslash in it switches that off, and must then be doubled itself.
ff_here=$(printf '%s\n' "$PWD" | sed -e '/\\/!s/%/%%/g' -e 's/\\/\\\\/g')

# Every job runs this. A task's own text reaches it only as arguments, so neither sbatch nor a shell interprets it.
ff_task=$ff_folder/task.sh
cat > "$ff_task" << 'END'
#!/bin/sh
[ ! -e "$ff_file.tried" ] || echo "$SLURM_JOB_ID" > "$ff_file.job"
ff_limit='' ff_retries=0 ff_timeout=$(command -v timeout || echo timeout)
while [ "$1" != -- ]; do
    ff_value=${1#*=}
    case $1 in
        dir=*) cd "$ff_value" || exit ;;
        timeout=*) ff_limit=$ff_value ;;
        retries=*) ff_retries=$ff_value ;;
        env=*:*) eval "export ${ff_value%:*}=\"\$${ff_value#*:}\"; unset ${ff_value#*:}" ;;
    esac
    shift
done
shift
# sbatch drops a lone colon, so each word of colons came with one more.
for ff_word; do
    case $ff_word in *[!:]*) ;; *) ff_word=${ff_word#:} ;; esac
    shift
    set -- "$@" "$ff_word"
done
[ -z "$ff_limit" ] || set -- "$ff_timeout" --kill-after=5 -- "$ff_limit" "$@"
# `timeout` has a process group of its own, which Slurm's signal may miss.
trap 'kill "$!"; wait; exit 143' TERM
until (exec "$@") & wait "$!"; do
    ff_status=$?
    echo "farfleet: the attempt ended with status $ff_status" >&2
    [ "$ff_retries" -gt 0 ] || exit "$ff_status"
    ff_retries=$((ff_retries - 1))
done
END

# Takes the name of the task's files, then sbatch's arguments.
submit() {
    ff_file=$ff_folder/$1
    shift
    if [ -s "$ff_file.tried" ] && [ ! -s "$ff_file.job" ]; then
        # Slurm may have taken the job without its answer arriving. If so, it is queued, or has recorded itself.
        ff_queue=$(squeue --me --all --noheader --states=all --format='%k %A') ||
            ff_fail "squeue failed, so whether $ff_file was submitted is not known. Run this script again."
        ff_id=$(printf '%s\n' "$ff_queue" | awk -v mark="$(cat "$ff_file.tried")" '$1 == mark { print $2; exit }')
        [ -z "$ff_id" ] || echo "$ff_id" > "$ff_file.job"
    fi
    if [ -s "$ff_file.job" ]; then
        ff_before=$((ff_before + 1))
        ff_said="skipped, as it was submitted before as job $(cat "$ff_file.job")"
    else
        ff_mark=$ff_file/$ff_run
        echo "$ff_mark" > "$ff_file.tried"
        ff_id=$(ff_sbatch "$@") || ff_id=
        case ${ff_id%%;*} in '' | *[!0-9]*)
            ff_fail "sbatch gave no job for $ff_file. Put that right and run this script again: it goes on from there."
        esac
        echo "${ff_id%%;*}" > "$ff_file.job"
        ff_now=$((ff_now + 1))
        ff_said="job ${ff_id%%;*}"
    fi
    rm -f "$ff_file.tried"
    echo "${ff_file#*/}: $ff_said"
}

ff_sbatch() {
    for ff_word; do
        case $ff_word in
            --) break ;;
            env=*) ff_key=${ff_word#env=} && export "${ff_key#*:}" ;;
        esac
    done
    export ff_file
    exec sbatch --parsable --export=ALL --nodes=1 --ntasks=1 --requeue --comment="$ff_mark" \
        --output="$ff_here/$ff_file.log" --open-mode=append "$@"
}

finish() {
    printf 'Submitted %s, skipped %s. Logs are in %s.\n' "$ff_now" "$ff_before" "$PWD/$ff_folder"
    [ "$ff_before" -eq 0 ] || echo 'To submit a task again, remove its .job file there.'
}

ff_run=$(date +%s).$$ ff_now=0 ff_before=0
