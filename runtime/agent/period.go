package agent

import (
	"fmt"
	"strconv"
	"time"
)

const (
	daysInYear = 366
	maxDays    = 30 * daysInYear
)

// Period is a length of time as written: 30d, 12w or 7y. The zero value is unset.
type Period string

// ParsePeriod accepts a whole number of days, weeks or years, from 1 day to 30 years.
func ParsePeriod(s string) (Period, error) {
	switch days, ok := Period(s).days(); {
	case !ok:
		return "", fmt.Errorf("%.100q is not a period: write a whole number and d, w or y, such as 30d, 12w or 7y", s)
	case days < 1 || days > maxDays:
		return "", fmt.Errorf("%.100q is out of range: use a period from 1d to 30y", s)
	}
	return Period(s), nil
}

func (p Period) days() (days int, ok bool) {
	if len(p) < 2 {
		return 0, false
	}
	number := string(p[:len(p)-1])
	if !madeOf(number, digits) || len(number) > 1 && number[0] == '0' {
		return 0, false
	}
	// Past 16 bits ParseUint returns the largest value, which is out of range in every unit.
	n, _ := strconv.ParseUint(number, 10, 16)
	switch p[len(p)-1] {
	case 'd':
		return int(n), true
	case 'w':
		return int(n) * 7, true
	case 'y':
		return int(n) * daysInYear, true
	}
	return 0, false
}

// Duration is the period's length, with a year of 366 days. It is 0 when the period is unset.
func (p Period) Duration() time.Duration {
	days, _ := p.days()
	return time.Duration(days) * 24 * time.Hour
}

// UnmarshalText keeps a damaged record from reading as a period of no length.
func (p *Period) UnmarshalText(text []byte) (err error) {
	*p = ""
	if len(text) > 0 {
		*p, err = ParsePeriod(string(text))
	}
	return err
}
