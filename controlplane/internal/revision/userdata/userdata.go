// Package userdata writes what cloud-init runs on a new machine: a script that seeds nodeup, and the user's own parts.
package userdata

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"net/textproto"
	"strings"

	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

var (
	//go:embed shared.sh
	shared string
	//go:embed seed.sh
	seed string
	//go:embed bake.sh
	bake string
)

// scriptName sorts first, since cloud-init runs scripts in the order of their names.
const scriptName = "00-keelson.sh"

// Script returns the shell script that installs nodeup. fetch is the body of the cloud's download function.
func Script(boot nodeconfig.Boot, fetch string) ([]byte, error) {
	bootJSON, err := json.Marshal(boot)
	variables := [][2]string{{"boot", string(bootJSON)}, {"prefix", report.ConsolePrefix}, {"cause", string(report.UserDataFailed)}}
	return script(variables, boot.AssetsURL, boot.Seeds, fetch, seed), err
}

// BakeScript returns the shell script that puts a recipe's programs and images on the machine that runs it.
func BakeScript(recipe nodeconfig.Bake, fetch string) ([]byte, error) {
	recipeJSON, err := json.Marshal(recipe)
	return script([][2]string{{"recipe", string(recipeJSON)}}, recipe.AssetsURL, nodeconfig.Seeds(recipe.Assets), fetch, bake), err
}

func script(variables [][2]string, assetsURL string, programs []asset.Asset, fetch, body string) []byte {
	var seeds []string
	for _, a := range programs {
		seeds = append(seeds, a.Arch+"/"+a.Name+"/"+a.SHA256)
	}
	var b bytes.Buffer
	b.WriteString("#!/bin/sh\n")
	for _, variable := range append(variables, [][2]string{
		{"boot_path", nodeconfig.BootPath}, {"seed_dir", nodeconfig.SeedDir}, {"assets", assetsURL}, {"seeds", strings.Join(seeds, " ")},
	}...) {
		fmt.Fprintf(&b, "%s='%s'\n", variable[0], strings.ReplaceAll(variable[1], "'", `'\''`))
	}
	fmt.Fprintf(&b, "fetch() {\n%s\n}\n%s%s", strings.TrimSpace(fetch), shared, body)
	return b.Bytes()
}

// Join returns a script with the user's parts after it, as MIME multipart if there are any.
// The script is nil on a bastion.
func Join(script []byte, parts []spec.UserData) ([]byte, error) {
	if len(parts) == 0 {
		return script, nil
	}
	if script != nil {
		parts = append([]spec.UserData{{Name: scriptName, Type: "text/x-shellscript", Content: string(script)}}, parts...)
	}
	return encode(parts)
}

// JoinResumable is Join for a machine that the cloud may stop during its first boot. cloud-init then runs the script
// at every boot, and the script ends at once when it has finished before.
func JoinResumable(script []byte, parts []spec.UserData) ([]byte, error) {
	return encode(append([]spec.UserData{{Name: scriptName, Type: "text/x-shellscript-per-boot", Content: string(script)}}, parts...))
}

// ScriptOf returns the script that Join was given, without the user's parts.
func ScriptOf(userData []byte) ([]byte, error) {
	if bytes.HasPrefix(userData, []byte("#!")) {
		return userData, nil
	}
	message, err := mail.ReadMessage(bytes.NewReader(userData))
	if err != nil {
		return nil, err
	}
	_, params, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	if err != nil {
		return nil, err
	}
	part, err := multipart.NewReader(message.Body, params["boundary"]).NextRawPart()
	if err != nil {
		return nil, err
	}
	if part.Header.Get("Content-Transfer-Encoding") == "base64" {
		return io.ReadAll(base64.NewDecoder(base64.StdEncoding, part))
	}
	return io.ReadAll(part)
}

func encode(parts []spec.UserData) ([]byte, error) {
	// A digest of the content cannot occur in it, and is the same on every run.
	boundary := fmt.Sprintf("%x", sha256.Sum224(fmt.Append(nil, parts)))
	var b bytes.Buffer
	fmt.Fprintf(&b, "Content-Type: multipart/mixed; boundary=%q\r\nMIME-Version: 1.0\r\n\r\n", boundary)
	w := multipart.NewWriter(&b)
	if err := w.SetBoundary(boundary); err != nil {
		return nil, err
	}
	for _, part := range parts {
		header := textproto.MIMEHeader{
			"Content-Type":        {mime.FormatMediaType(part.Type, map[string]string{"charset": "utf-8"})},
			"Content-Disposition": {mime.FormatMediaType("attachment", map[string]string{"filename": part.Name})},
		}
		content := part.Content
		if strings.ContainsFunc(content, func(r rune) bool { return r > 127 }) {
			// cloud-init garbles text outside ASCII unless it is encoded.
			header.Set("Content-Transfer-Encoding", "base64")
			content = base64.StdEncoding.EncodeToString([]byte(content))
		}
		body, err := w.CreatePart(header)
		if err == nil {
			_, err = body.Write([]byte(content))
		}
		if err != nil {
			return nil, fmt.Errorf("user-data part %s: %w", part.Name, err)
		}
	}
	err := w.Close()
	return b.Bytes(), err
}
