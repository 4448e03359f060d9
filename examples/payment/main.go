// Command payment plays the agent in run.sh: it prints the capsule of one
// payment, with the provenance extension.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/jcs"
)

type object = map[string]any

func main() {
	action := flag.String("action", "", "the action's id")
	authority := flag.String("authz-ref", "", "what logctl delegate printed")
	root := flag.String("memory-root", "", "what logctl memory root printed")
	attested := flag.Bool("quarantine-attested", false, "claim that nothing quarantined influenced the decision")
	divergence := flag.String("blocked-for", "", "the divergence class, if the payment was blocked")
	flag.Parse()

	provenance := object{"memory_chain_root": *root, "quarantine_attested": *attested}
	if *authority != "" {
		provenance["authz_ref"] = *authority
	}
	assurance := object{"attestation_mode": "self_attested", "ledger_mode": "standalone"}
	disposition := object{"approver": "policy", "human_disposed": false}
	doc := object{
		"spec_version": "draft-mih-scitt-agent-action-capsule-05", "format_version": "4", "canonicalization_id": "jcs",
		"action_id": *action, "action_type": "decide", "operator": "acme", "developer": "po-agent@1",
		"timestamp": time.Now().UTC().Format(time.RFC3339), "assurance": assurance, "disposition": disposition,
		capsule.MemberProvenance: provenance,
	}
	if *divergence != "" {
		disposition["decision"], disposition["verdict_class"], assurance["effect_mode"] = "reject", "blocked", "not_applicable"
		doc[capsule.MemberDivergence] = *divergence
	} else {
		disposition["decision"], disposition["verdict_class"], assurance["effect_mode"] = "accept", "executed", "confirmed"
		doc["effect"] = object{
			"type": "send_payment", "status": "confirmed", "effect_attestation": "gate_executed",
			"request_digest": digest([]byte("pay " + *action)), "response_digest": digest([]byte("paid " + *action)),
		}
	}
	doc["capsule_id"] = digest(canonical(doc))
	fmt.Printf("%s\n", canonical(doc))
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func canonical(doc object) []byte {
	data, err := jcs.Marshal(doc)
	if err != nil {
		log.Fatal(err)
	}
	return data
}
