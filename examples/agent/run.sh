#!/bin/sh
# An agent on capsule-emit makes three payments, which are logged and then
# audited. The reports go to standard output, and the steps before them to
# standard error.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
go build -C "$here/../.." -o "$work/bin/" ./cmd/...
cd "$work"
exec 3>&1 1>&2

# A new log, which ends with this script.
listen=${LISTEN:-127.0.0.1:8418}
export PATH="$work/bin:$PATH" CAPSULELOG_URL="http://$listen" CAPSULELOG_LOG_KEY=data/log.vkey
logserver init --data data --origin acme.example/log
logserver --data data --listen "$listen" --log-level warn &
server=$!
trap 'kill "$server" 2>/dev/null && wait "$server" || true; rm -rf "$work"' EXIT

# The SDK signs with the key beside its ledger. It would make one with its first
# capsule, but the delegation has to name the key before that.
key=capsule-ledger.signing_key.pem
(umask 077 && openssl genpkey -algorithm ed25519 -out $key)
for name in cfo intern; do logctl keygen --out $name.jwk; done
enroll() { logctl policy enroll --admin-key data/admin.jwk "$@"; }
enroll --key cfo.pub.jwk --role delegation-root --operator acme
enroll --key $key --role delegate
enroll --key $key --issuer 'po-agent*' --operator acme --memory-domain acme/po-agent
enroll --key intern.pub.jwk --issuer 'intern*' --operator acme

# A standing delegation: it names no action, so it covers every payment for a day.
authority=$(logctl delegate --key cfo.jwk --issuer cfo --subject po-agent@1 --subject-key $key --scope send_payment --ttl 24h --out chain.json)

"${PYTHON:-python3}" "$here/agent.py" "$authority"

payments=$(logctl register --json --key $key --out out capsule-ledger | sed 's/.*"out":"\([^"]*\)".*/\1/')
logctl memory register --key $key --issuer po-agent@1 --out roots memory.jsonl

# Another enrolled agent cannot sign these payments: exit status 1 is a refusal.
status=0
logctl register --key intern.jwk --issuer intern-7 --out stolen capsule-ledger || status=$?
[ $status = 1 ]

# The audit needs no server.
logctl policy show --out policy.cose
kill "$server" && wait "$server"
logctl verify --trust policy.cose --chain chain.json --memory memory.jsonl --memory-receipt roots \
	--require anchored,time,pb1,pb3,memory-anchored $payments >&3
