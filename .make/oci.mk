.PHONY: oci-validation

# As root. RUNTIMES and PROGRAMS narrow the run: make oci-validation RUNTIMES=bwrap PROGRAMS='hooks state'
oci-validation: build
	.ci/oci-validation
