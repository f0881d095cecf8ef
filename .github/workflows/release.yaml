# The repository's variable IMAGE_REPOSITORY says where the image goes, and its secrets REGISTRY_USER and REGISTRY_PASSWORD as whom.
name: release
on:
  push: {tags: ['v*']}
permissions: {contents: write}
jobs:
  release:
    runs-on: ubuntu-24.04
    env:
      REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - run: make dist "REPOSITORY=${REPOSITORY:?set the variable IMAGE_REPOSITORY}"
      - name: Push the image
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          printf %s "$REGISTRY_PASSWORD" | skopeo login --username "$REGISTRY_USER" --password-stdin "${REPOSITORY%%/*}"
          skopeo copy --all "oci-archive:$(echo dist/*.oci.tar)" "docker://$REPOSITORY:${GITHUB_REF_NAME#v}"
      - name: Publish the archives, the packages and the chart
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md dist/*
