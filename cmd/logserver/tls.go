package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func loadCertificate(certFile, keyFile string) (tls.Certificate, error) {
	key, err := files.Parse(keyFile, keys.ParsePrivate)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("--tls-key: %w", err)
	}
	chain, err := files.Parse(certFile, func(data []byte) ([]*x509.Certificate, error) { return keys.ParseChain(data, key.Public()) })
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("--tls-cert: %w", err)
	}
	certificate := tls.Certificate{PrivateKey: key, Leaf: chain[0]}
	for _, link := range chain {
		certificate.Certificate = append(certificate.Certificate, link.Raw)
	}
	return certificate, nil
}
