# With action.yml copied to .github/actions/unladen/, and unladen's source in the variable's URL.
name: build
on: push
jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked --git "$SOURCE" unladen
        env:
          SOURCE: ${{ vars.UNLADEN_GIT_URL }}
      - uses: ./.github/actions/unladen
        with:
          setup: sudo apt-get update && xargs -a packages.txt sudo apt-get install -y
          key-files: packages.txt
          run: make
      - uses: ./.github/actions/unladen
        with:
          run: make check
          weigh: "true"
