name: Book

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency: pages

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the book extra alone, since the book imports neither paperlib nor torch
        shell: python
        run: |
          import subprocess, tomllib

          with open("pyproject.toml", "rb") as file:
              extras = tomllib.load(file)["project"]["optional-dependencies"]
          subprocess.run(["pip", "install", *extras["book"]], check=True)
      - run: sphinx-build -M html . output/book -c docs -EW
      - uses: actions/upload-pages-artifact@v5
        with:
          path: output/book/html

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v5
