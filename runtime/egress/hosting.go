package egress

import (
	"slices"
	"strings"
)

// OpenHosting reports whether e allows a host that serves files anyone can publish (OZ-S022), and of which
// kind: "code hosting", "object store", "paste site" or "package registry".
func OpenHosting(e Entry) (kind string, ok bool) {
	if e.deny || e.name == "" {
		return "", false
	}
	words := strings.FieldsFunc(e.name, func(r rune) bool { return r == '.' || r == '-' || r == '_' })
	for _, k := range hostingKinds() {
		covers := func(site string) bool { return e.matchesHost(host{name: site}) }
		overlaps := func(domain string) bool { return covers(domain) || strings.HasSuffix("."+e.name, "."+domain) }
		if slices.ContainsFunc(strings.Fields(k.sites), covers) || slices.ContainsFunc(strings.Fields(k.domains), overlaps) ||
			slices.ContainsFunc(strings.Fields(k.words), func(w string) bool { return slices.Contains(words, w) }) {
			return k.kind, true
		}
	}
	return "", false
}

type hostingKind struct {
	kind    string
	sites   string // these hosts alone
	domains string // these and their subdomains
	words   string // a whole word of the name, which also finds mirrors and regional endpoints
}

func hostingKinds() []hostingKind {
	return []hostingKind{{
		kind: "code hosting",
		sites: "github.com www.github.com codeload.github.com gist.github.com raw.github.com gitlab.com " +
			"bitbucket.org codeberg.org gitee.com git.sr.ht dev.azure.com",
		domains: "githubusercontent.com github.io gitlab.io bitbucket.io codeberg.page sourceforge.net " +
			"huggingface.co hf.co pages.dev netlify.app vercel.app",
	}, {
		kind:  "object store",
		sites: "drive.google.com drive.usercontent.google.com dropbox.com www.dropbox.com",
		domains: "s3.amazonaws.com storage.googleapis.com firebasestorage.googleapis.com blob.core.windows.net " +
			"web.core.windows.net r2.dev r2.cloudflarestorage.com digitaloceanspaces.com backblazeb2.com " +
			"wasabisys.com cloudfront.net dropboxusercontent.com",
		words: "s3 objectstorage",
	}, {
		kind:    "paste site",
		domains: "transfer.sh 0x0.st ix.io termbin.com rentry.co file.io catbox.moe gofile.io",
		words:   "paste pastebin hastebin dpaste privatebin ghostbin",
	}, {
		kind: "package registry",
		words: "registry registries package packages pkg pkgs repo repo1 repos repository mirror mirrors " +
			"npm npmjs npmmirror yarnpkg unpkg jsdelivr jsr pypi pythonhosted conda anaconda crates rubygems gems " +
			"maven gradle nuget packagist goproxy golang cran cpan hackage cocoapods docker ghcr gcr quay ecr",
	}}
}
