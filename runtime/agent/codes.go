package agent

import "oz0/runtime/document"

// The rules for agents, flows and plugins. Codes are stable: docs/agents.md lists them.
const (
	CodeUnknownKey     document.Code = "OZ-A001"
	CodeName           document.Code = "OZ-A002"
	CodeCommand        document.Code = "OZ-A003"
	CodeUnknownHarness document.Code = "OZ-A004"
	CodeVerify         document.Code = "OZ-A005"
	CodeUnknownAgent   document.Code = "OZ-A006"
	CodePlaceholder    document.Code = "OZ-A007"
	CodeVariable       document.Code = "OZ-A008"
	CodeModel          document.Code = "OZ-A009"
	CodeLayout         document.Code = "OZ-A010"

	CodeMisspelt       document.Code = "OZ-S001"
	CodeIsolation      document.Code = "OZ-S002"
	CodeUnprotect      document.Code = "OZ-S003"
	CodeProtect        document.Code = "OZ-S004"
	CodeData           document.Code = "OZ-S005"
	CodeLocalModel     document.Code = "OZ-S006"
	CodePeriod         document.Code = "OZ-S007"
	CodePurposes       document.Code = "OZ-S008"
	CodeTriggerPurpose document.Code = "OZ-S009"
	CodeClearance      document.Code = "OZ-S010"
	CodeEgress         document.Code = "OZ-S011"
	CodeCredential     document.Code = "OZ-S012"
	CodeOpenHosting    document.Code = "OZ-S022"
)
