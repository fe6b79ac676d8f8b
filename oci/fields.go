package oci

import (
	"reflect"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Unlisted returns the fields that spec sets and that no entry of listed covers. Fields are named by
// their JSON path without indices, such as "linux.namespaces.path". An entry covers all below it.
func Unlisted(spec *specs.Spec, listed []string) []string {
	var found []string
	var walk func(v reflect.Value, path string)
	walk = func(v reflect.Value, path string) {
		if v.IsZero() || slices.Contains(listed, path) {
			return
		}
		v = reflect.Indirect(v)
		switch kind := v.Kind(); {
		case kind == reflect.Struct:
			for field, value := range v.Fields() {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				walk(value, strings.Trim(path+"."+name, "."))
			}
		case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
			for i := range v.Len() {
				walk(v.Index(i), path)
			}
		case (kind == reflect.Slice || kind == reflect.Map) && v.Len() == 0:
		case !slices.Contains(found, path):
			found = append(found, path)
		}
	}
	walk(reflect.ValueOf(spec), "")
	return found
}
