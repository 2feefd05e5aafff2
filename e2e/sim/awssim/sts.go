package awssim

import (
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ststypes "github.com/aws/aws-sdk-go-v2/service/sts/types"
)

func (*Cloud) assumeRole(q query) (any, *apiError) {
	if !strings.HasPrefix(q.Get("RoleArn"), "arn:") {
		return nil, badRequest("ValidationError", "%s is invalid", q.Get("RoleArn"))
	}
	return struct{ Credentials ststypes.Credentials }{ststypes.Credentials{
		AccessKeyId:     aws.String(RoleAccessKey),
		SecretAccessKey: aws.String("simulated"),
		SessionToken:    aws.String("simulated"),
		Expiration:      aws.Time(time.Now().Add(time.Hour)),
	}}, nil
}
