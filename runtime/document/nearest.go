package document

import (
	"strings"
	"unicode"
)

// Fold drops case and punctuation, so that keepFor, keep-for and KEEP_FOR are one word.
func Fold(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, s)
}

// Nearest returns the one of known that word looks like a misspelling of, or "".
func Nearest(word string, known []string) string {
	typed := []rune(Fold(word))
	best, least := "", 3
	for _, candidate := range known {
		meant := []rune(Fold(candidate))
		allowed := 1
		if len(meant) > 6 {
			allowed = 2
		}
		if len(typed) > len(meant)+allowed {
			continue
		}
		if d := distance(typed, meant); d <= allowed && d < least {
			best, least = candidate, d
		}
	}
	return best
}

// distance counts the insertions, deletions, replacements and swaps of neighbours that turn a into b.
func distance(a, b []rune) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], d[i-2][j-2]+1)
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
