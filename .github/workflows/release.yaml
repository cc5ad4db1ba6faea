# A tag vX.Y.Z publishes both images and the chart to the registry that the variable REGISTRY names.
name: release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]
permissions:
  contents: read
  packages: write
jobs:
  publish:
    runs-on: ubuntu-24.04
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Name the release
        run: |
          : "${REGISTRY:?set the variable REGISTRY to the host of a container registry}"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "PLACE=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
      - name: Build
        run: |
          scripts/package-chart "$VERSION" "$PLACE/leasebox" "$RUNNER_TEMP"
          make images
      - name: Publish the images, and then the chart that names them
        env:
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for image in leasebox leasebox-sandbox; do
            docker tag "$image:dev" "$PLACE/$image:$VERSION"
            docker push "$PLACE/$image:$VERSION"
          done
          helm push "$RUNNER_TEMP/leasebox-$VERSION.tgz" "oci://$PLACE/charts"
