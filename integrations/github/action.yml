name: unladen
description: Run a step without sweeps and flushes, or weigh it and show its costs on the run's page
inputs:
  run:
    description: The step's script, for bash
    required: true
  weigh:
    description: With "true", run it unchanged and add its costs to the summary
    default: "false"
  options:
    description: The plan options of `unladen run`
    default: --fast
runs:
  using: composite
  steps:
    - shell: bash
      env:
        STEP_SCRIPT: ${{ inputs.run }}
        STEP_WEIGH: ${{ inputs.weigh }}
        STEP_OPTIONS: ${{ inputs.options }}
      run: |
        read -rd '' -a how <<<"run $STEP_OPTIONS" || :
        [ "$STEP_WEIGH" != true ] || how=(weigh --markdown "$GITHUB_STEP_SUMMARY")
        if [ "$(id -u)" != 0 ]; then
          # Root sets it up, so that sudo still works inside the step. sudo drops variables such as
          # PYTHONPATH and TMPDIR, so they go round it, in a file that is removed once it is open.
          sudo true
          environment=$(mktemp)
          env -0 >"$environment"
          as_root=(sudo sh -ec 'exec 9<"$1"; rm "$1"; umask "$2"; shift 2; exec "$@"' sh "$environment" "$(umask)")
          how+=(--env-fd 9 --user "$(id -un)")
        fi
        "${as_root[@]}" "$(command -v unladen)" "${how[@]}" -- bash -eo pipefail -c "$STEP_SCRIPT"
