# Nothing else would queue the next stage, so a follow-up job that fails or runs out of time requeues itself.
try_again() {
  local info earlier=(@FOLLOWUPS@/"$SLURM_JOB_ID"-*)
  info=$(scontrol -o show job "$SLURM_JOB_ID")
  # A job that was cancelled stays so, and one that SLURM has requeued needs nothing more.
  [[ $info == *" JobState=RUNNING "* || $info =~ \ PreemptTime=[0-9] ]] || return 0
  [[ $info == *" Restarts=${SLURM_RESTART_COUNT:-0} "* ]] || return 0
  : >@FOLLOWUPS@/"$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}-$1"
  if ((${#earlier[@]} + 1 < @TRIES@)); then scontrol requeue "$SLURM_JOB_ID"; fi
}
# The watchdog waits for the line that this script sends as it ends.
exec {watchdog}> >(read -r -t @SECONDS@; (($? > 128)) && try_again timed_out)
trap 'status=$?; trap "" PIPE; echo >&$watchdog; ((status == 0 || status == @RETRY@)) || try_again failed; exit $status' EXIT
