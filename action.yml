name: Belay check
description: Find the ways in which a change to Kubernetes manifests, charts or kustomizations can lose data
inputs:
  paths:
    description: Files and folders to check, one on each line
    default: .
  base:
    description: The git revision to compare with. If it is empty, every finding counts.
    default: ${{ github.event.pull_request.base.sha }}
  exclude:
    description: Patterns to pass over, one on each line
    default: ""
  values:
    description: Files of values for the charts named in paths, one on each line
    default: ""
  fail-on:
    description: "The least severity that fails the step: info, warning, error or never"
    default: warning
  sarif:
    description: A file to write the findings to, for github/codeql-action/upload-sarif
    default: ""
runs:
  using: composite
  steps:
    - uses: actions/setup-go@v5
      with:
        go-version: "1.26"
        check-latest: true
        cache: false
    - name: Build Belay
      shell: bash
      run: cd "$GITHUB_ACTION_PATH" && CGO_ENABLED=0 GOTOOLCHAIN=auto go build -buildvcs=false -ldflags=-w -o "$RUNNER_TEMP/belay" ./cmd/belay
    - name: Check
      shell: bash
      # Inputs reach the script as variables, so that none can become code.
      env:
        PATHS: ${{ inputs.paths }}
        BASE: ${{ inputs.base }}
        EXCLUDE: ${{ inputs.exclude }}
        VALUES: ${{ inputs.values }}
        FAIL_ON: ${{ inputs.fail-on }}
        SARIF: ${{ inputs.sarif }}
      run: BELAY="$RUNNER_TEMP/belay" "$GITHUB_ACTION_PATH/hack/action.sh"
