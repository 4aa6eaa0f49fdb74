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
        # Root sets it up, so that sudo still works inside the step.
        [ "$(id -u)" = 0 ] || how=("${how[@]}" --user "$(id -un)")
        [ "$(id -u)" = 0 ] || as_root=(sudo --preserve-env env "PATH=$PATH")
        "${as_root[@]}" unladen "${how[@]}" -- bash -eo pipefail -c "$STEP_SCRIPT"
