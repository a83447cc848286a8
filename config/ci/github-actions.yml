# Tests an app against eventd. Copy this to .github/workflows/ in the app's repository, and set
# the variable EVENTD_GIT_URL there to where you keep eventd: https://HOST/PATH/eventd.git@COMMIT
name: events
on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install
        env:
          EVENTD_GIT_URL: ${{ vars.EVENTD_GIT_URL }}
        run: pip install "git+$EVENTD_GIT_URL" pytest

      - name: Check the configuration
        run: eventd check --skip-secrets eventd.toml

      # The fixture `start_eventd` gives each Python test a daemon of its own.
      - name: Test from Python
        run: pytest

      # Tests in any other language share one daemon.
      - name: Test from the shell
        run: |
          export EVENTD_SOCKET="$RUNNER_TEMP/eventd/events.sock"
          eventd run --config eventd.toml --data-dir "$RUNNER_TEMP/eventd" --clock manual &
          daemon=$!
          trap 'kill "$daemon"' EXIT
          until eventd wait 2>/dev/null; do kill -0 "$daemon"; sleep 0.1; done

          # Your tests go here.
          eventd put --source shop --detail-type 'Order Placed' --detail '{"total": 120}'
          eventd clock advance 2d
          test -z "$(eventd dlq list --json)"
