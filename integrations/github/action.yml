name: unladen
description: Run a step without sweeps, flushes and repeated installs, or weigh it and show its costs on the run's page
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
  setup:
    description: A script that installs the step's dependencies. It is saved as a layer, in the cache
    default: ""
  key-files:
    description: The files that the set-up reads, one on each line
    default: ""
  key:
    description: Anything else that decides what the set-up installs, such as a value of the matrix
    default: ""
  scratch:
    description: Where the set-up installs, as for --scratch. What the step writes there is thrown away
    default: /
runs:
  using: composite
  steps:
    - id: key
      if: inputs.setup != '' && inputs.weigh != 'true'
      shell: bash
      env:
        STEP_SETUP: ${{ inputs.setup }}
        STEP_KEY_FILES: ${{ inputs.key-files }}
        STEP_KEY: ${{ inputs.key }}
        STEP_SCRATCH: ${{ inputs.scratch }}
      run: |
        # This only names an entry of the cache. Whether its layer may be used is for unladen to say.
        mapfile -t files < <(grep . <<<"$STEP_KEY_FILES")
        sum=$({
          printf '%s\0' "$STEP_SETUP" "$STEP_SCRATCH" "$(uname -m)" "${ImageVersion-} $PATH $STEP_KEY"
          for name in $(grep -oP '\$\{?\K[A-Za-z_]\w*' <<<"$STEP_SETUP"); do printf '%s=' "$name"; printenv -0 "$name" || :; done
          [ ${#files[@]} = 0 ] || find "${files[@]}" -type f -exec sha256sum {} + | sort
        } | sha256sum | cut -c-32)
        printf '%s\n' "key=unladen-$sum-$(date -u +%F)" "sum=$sum" >>"$GITHUB_OUTPUT"
    - id: cache
      if: steps.key.outputs.key != ''
      uses: actions/cache@v4
      with:
        key: ${{ steps.key.outputs.key }}
        path: ${{ runner.temp }}/unladen-${{ steps.key.outputs.sum }}
    - shell: bash
      env:
        STEP_SETUP: ${{ inputs.setup }}
        STEP_KEY_FILES: ${{ inputs.key-files }}
        STEP_KEY: ${{ inputs.key }}
        STEP_SCRATCH: ${{ inputs.scratch }}
        STEP_CACHE: ${{ runner.temp }}/unladen-${{ steps.key.outputs.sum }}
        STEP_SCRIPT: ${{ inputs.run }}
        STEP_WEIGH: ${{ inputs.weigh }}
        STEP_OPTIONS: ${{ inputs.options }}
      run: |
        read -rd '' -a how <<<"run $STEP_OPTIONS" || :
        layers() {
          local sudo=
          [ "$(id -u)" = 0 ] || sudo=sudo
          $sudo "$(command -v unladen)" layers --layers "$store" "$@"
        }
        if [ "$STEP_WEIGH" = true ]; then
          how=(weigh --markdown "$GITHUB_STEP_SUMMARY")
          STEP_SCRIPT=$(printf '(:\n%s\n)\n%s' "$STEP_SETUP" "$STEP_SCRIPT")
        elif [ -n "$STEP_SETUP" ]; then
          # Each cache entry has a store of its own, and a runner that lasts would collect them.
          for store in /var/cache/unladen/unladen-*; do [ ! -d "$store" ] || layers prune --max-age 1d >/dev/null; done
          store=/var/cache/unladen/${STEP_CACHE##*/}
          # PATH says which toolchain the steps before have chosen.
          how+=(--layers "$store" --scratch "$STEP_SCRATCH")
          how+=(--setup "exec bash -eo pipefail -c '${STEP_SETUP//\'/\'\\\'\'}'" --key "${ImageVersion-} $PATH $STEP_KEY")
          while IFS= read -r file; do [ -z "$file" ] || how+=(--key-file "$file"); done <<<"$STEP_KEY_FILES"
          # A cache that cannot be used only costs the set-up's time.
          [ ! -d "$STEP_CACHE" ] || layers import "$STEP_CACHE" || :
        fi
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
        if [ -n "${store-}" ] && [ ! -d "$STEP_CACHE" ]; then
          mkdir -m 700 "$STEP_CACHE"
          for key in $(layers list --json - | sed -n 's/^ *"key": "\(.*\)".*/\1/p'); do
            layers export "$key" - >"$STEP_CACHE/$key.layer" || rm "$STEP_CACHE/$key.layer"
          done
        fi
