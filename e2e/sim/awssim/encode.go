package awssim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"reflect"
	"strings"
	"time"
)

var queryProtocol = protocol{
	contentType: "text/xml",
	encode: func(action string, result any) []byte {
		return fmt.Appendf(nil, "<%[1]sResponse>%[2]s</%[1]sResponse>", action, xmlStyle{listItem: "member"}.encode(action+"Result", result))
	},
	encodeError: func(e *apiError) []byte {
		return fmt.Appendf(nil, "<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", e.code, html.EscapeString(e.message))
	},
	throttled: apiError{http.StatusBadRequest, "Throttling", "Rate exceeded"},
	denied:    apiError{http.StatusForbidden, "AccessDenied", "No identity-based policy allows the action."},
}

var ec2Protocol = protocol{
	contentType: "text/xml",
	encode: func(action string, result any) []byte {
		return xmlStyle{listItem: "item", names: ec2Names, lowerFirst: true}.encode(action+"Response", result)
	},
	encodeError: func(e *apiError) []byte {
		return fmt.Appendf(nil, "<Response><Errors><Error><Code>%s</Code><Message>%s</Message></Error></Errors></Response>", e.code, html.EscapeString(e.message))
	},
	throttled: apiError{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."},
	denied:    apiError{http.StatusForbidden, "UnauthorizedOperation", "You are not authorized to perform this operation."},
}

var restProtocol = protocol{
	contentType: "application/json",
	encode:      func(_ string, result any) []byte { return mustJSON(result) },
	encodeError: func(e *apiError) []byte { return mustJSON(map[string]string{"__type": e.code, "message": e.message}) },
	throttled:   apiError{http.StatusTooManyRequests, "TooManyRequestsException", "Too Many Requests"},
	denied:      apiError{http.StatusForbidden, "AccessDeniedException", "No identity-based policy allows the action."},
}

var jsonProtocol = protocol{
	contentType: "application/x-amz-json-1.1",
	encode:      restProtocol.encode,
	encodeError: restProtocol.encodeError,
	throttled:   apiError{http.StatusBadRequest, "ThrottlingException", "Rate exceeded"},
	denied:      apiError{http.StatusBadRequest, "AccessDeniedException", "No identity-based policy allows the action."},
}

func mustJSON(value any) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}

// ec2Names are the elements that EC2 does not name as the SDK's fields.
var ec2Names = map[string]string{
	"Image.BlockDeviceMappings":                      "blockDeviceMapping",
	"ResponseLaunchTemplateData.BlockDeviceMappings": "blockDeviceMappingSet",
	"ResponseLaunchTemplateData.NetworkInterfaces":   "networkInterfaceSet",
	"InstanceRequirements.AcceleratorManufacturers":  "acceleratorManufacturerSet",
	"InstanceRequirements.AllowedInstanceTypes":      "allowedInstanceTypeSet",
	"InstanceRequirements.ExcludedInstanceTypes":     "excludedInstanceTypeSet",
}

// xmlStyle writes the SDK's own types as XML, so that a test can set any field
// that the SDK can read.
type xmlStyle struct {
	listItem   string
	names      map[string]string
	lowerFirst bool
}

func (s xmlStyle) encode(name string, value any) []byte {
	var out bytes.Buffer
	s.element(&out, name, reflect.ValueOf(value))
	return out.Bytes()
}

func (s xmlStyle) element(out *bytes.Buffer, name string, value reflect.Value) {
	if value.Kind() != reflect.Struct && value.IsZero() {
		return
	}
	value = reflect.Indirect(value)
	fmt.Fprintf(out, "<%s>", name)
	switch moment, isTime := value.Interface().(time.Time); {
	case isTime:
		out.WriteString(moment.UTC().Format("2006-01-02T15:04:05.000Z"))
	case value.Kind() == reflect.Slice:
		for i := range value.Len() {
			s.element(out, s.listItem, value.Index(i))
		}
	case value.Kind() == reflect.Struct:
		for field, member := range value.Fields() {
			if field.IsExported() {
				s.element(out, s.name(value.Type(), field.Name), member)
			}
		}
	default:
		out.WriteString(html.EscapeString(fmt.Sprint(value.Interface())))
	}
	fmt.Fprintf(out, "</%s>", name)
}

func (s xmlStyle) name(parent reflect.Type, field string) string {
	if !s.lowerFirst {
		return field
	}
	return cmp.Or(s.names[parent.Name()+"."+field], strings.ToLower(field[:1])+field[1:])
}
