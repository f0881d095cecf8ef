# Both check the whole repository, because a file that a commit leaves alone may lose its claim, and
# pre-commit does not name the files that a commit deletes.
- id: belay-check
  name: belay check
  description: Refuse a commit that can lose the data of a Kubernetes volume. It builds Belay.
  language: golang
  entry: belay check --base HEAD --fail-on warning
  pass_filenames: false
  always_run: true
- id: belay-check-installed
  name: belay check
  description: The same, with the belay that is on the PATH.
  language: system
  entry: belay check --base HEAD --fail-on warning
  pass_filenames: false
  always_run: true
