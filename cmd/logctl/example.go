package main

import "github.com/capsulelog/capsulelog/examples"

type exampleCommand struct{}

func (exampleCommand) Help() string { return "Example:\n\n  logctl example > ledger.jsonl" }

func (exampleCommand) Run(g *globals) error {
	_, err := g.out.WriteString(examples.Ledger)
	return err
}
