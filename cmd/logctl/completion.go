package main

import (
	"fmt"
	"strings"

	"github.com/alecthomas/kong"
)

type completionCommand struct {
	Shell string   `arg:"" enum:"bash,zsh,fish,words" help:"bash, zsh or fish."`
	Words []string `arg:"" optional:"" passthrough:"all" sep:"none" help:"The scripts call \"words\" with the command line so far."`
}

func (completionCommand) Help() string {
	return "Examples:\n\n  source <(logctl completion bash)\n  logctl completion fish | source"
}

// The scripts fall back to file names where logctl offers nothing.
var completionScripts = map[string]string{
	"bash": `_logctl() { COMPREPLY=($(logctl completion words "${COMP_WORDS[@]:0:COMP_CWORD+1}")); }
complete -o default -F _logctl logctl`,
	"zsh": `_logctl() {
  local -a found=(${(f)"$(logctl completion words "${(@)words[1,CURRENT]}")"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _logctl logctl`,
	"fish": `complete -c logctl -a '(set -l current (commandline -ct); logctl completion words (commandline -opc) "$current")'`,
}

func (c completionCommand) Run(g *globals, command *kong.Context) error {
	if script, ok := completionScripts[c.Shell]; ok {
		fmt.Fprintln(g.out, script)
		return nil
	} else if len(c.Words) < 2 {
		return nil
	}
	node, partial := command.Model.Node, c.Words[len(c.Words)-1]
	for _, word := range c.Words[1 : len(c.Words)-1] {
		for _, child := range node.Children {
			if child.Name == word {
				node = child
			}
		}
	}
	var candidates []string
	for _, child := range node.Children {
		candidates = append(candidates, child.Name)
	}
	for _, group := range node.AllFlags(true) {
		for _, flag := range group {
			if c.Words[len(c.Words)-2] == "--"+flag.Name && !flag.IsBool() {
				return offer(g, flag.EnumSlice(), partial)
			} else if strings.HasPrefix(partial, "-") {
				candidates = append(candidates, "--"+flag.Name)
			}
		}
	}
	return offer(g, candidates, partial)
}

func offer(g *globals, candidates []string, partial string) error {
	for _, candidate := range candidates {
		if candidate != "" && strings.HasPrefix(candidate, partial) {
			g.printf("%s", candidate)
		}
	}
	return nil
}
