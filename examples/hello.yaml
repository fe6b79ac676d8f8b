# oz0 run examples/hello.yaml --workdir "$(mktemp -d)" -- Ada
name: hello
version: 1.0.0
description: Writes a greeting, with no network.
command: echo "Hello, ${1:-world}" | tee greeting.txt
verify: grep -q Hello greeting.txt
