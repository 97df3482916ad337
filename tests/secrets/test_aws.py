"""AWS signing, against moto with its checks of signatures and of IAM switched on."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

import boto3
import pytest
from multidict import CIMultiDict
from yarl import URL

from tendril_bot.domain import Refusal
from tendril_bot.gateway.outgoing import Outgoing
from tendril_bot.secrets import aws_services
from tendril_bot.secrets.kinds import aws as signing
from tendril_bot.store.secrets import Options, Secret
from tests.registry.cast import ADMIN, ANA, dm
from tests.secrets.desk import HOLE, request
from tests.secrets.programs import free_port, pip_install, serving

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
# Making the user, its policy and its key.
UNCHECKED_CALLS = 3


@dataclass
class Aws:
    host: str
    key_id: str
    key: str
    role_arn: str

    def action(self, name, **fields):
        body = "&".join(f"{field}={value}" for field, value in ({"Action": name} | fields).items())
        return request(f"http://{self.host}/", "POST", body, HOLE, FORM)


def allowing(**statement):
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow"} | statement]})


@pytest.fixture
def aws():
    port = free_port()
    environment = os.environ | {
        "PYTHONPATH": str(pip_install("moto==5.2.7", "flask", "flask-cors")),
        "INITIAL_NO_AUTH_ACTION_COUNT": str(UNCHECKED_CALLS),
    }
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with serving(command, port, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        url = f"http://127.0.0.1:{port}"
        iam = boto3.client("iam", endpoint_url=url, aws_access_key_id="dummy", aws_secret_access_key="dummy")
        user = iam.create_user(UserName="bot")["User"]["Arn"]
        iam.put_user_policy(UserName="bot", PolicyName="all", PolicyDocument=allowing(Action="*", Resource="*"))
        key = iam.create_access_key(UserName="bot")["AccessKey"]
        keys = {"aws_access_key_id": key["AccessKeyId"], "aws_secret_access_key": key["SecretAccessKey"]}
        iam = boto3.client("iam", endpoint_url=url, **keys)
        condition = {"StringEquals": {"sts:ExternalId": "tendril-T1"}}
        trust = allowing(Action="sts:AssumeRole", Principal={"AWS": user}, Condition=condition)
        role = iam.create_role(RoleName="reader", AssumeRolePolicyDocument=trust)["Role"]["Arn"]
        yield Aws(f"127.0.0.1:{port}", key["AccessKeyId"], key["SecretAccessKey"], role)


@pytest.mark.outside
async def test_requests_are_signed_with_keys_or_with_a_role(aws, open_desk, site, monkeypatch):
    desk = await open_desk(aws.host, site.host)

    async def set_keys(service, key=aws.key):
        await desk.set(key, aws.host, site.host, kind="aws", options=Options(access_key_id=aws.key_id, service=service))

    await set_keys("iam")
    create = aws.action("CreateUser", UserName="made")
    listed, refused, echoed = await desk.fetch(aws.action("ListUsers"), create, request(site.url, authorization=HOLE))
    assert "<UserName>bot</UserName>" in listed.text
    assert "only with Get, List, Describe, Query" in refused.text
    assert f"Credential={HOLE}/" in echoed.text and echoed.json["headers"]["authorization"].endswith(HOLE)
    assert [reply.status for reply in await desk.fetch(create, writes=True)] == [200]

    await set_keys("iam", key="dummy-mistyped")
    assert "SignatureDoesNotMatch" in (await desk.fetch(aws.action("ListUsers")))[0].text

    await set_keys("ce")
    target = {"X-Amz-Target": "AWSInsightsIndexService.GetCostAndUsage", "Content-Type": "application/x-amz-json-1.1"}
    period = {"TimePeriod": {"Start": "2026-01-01", "End": "2026-02-01"}, "Granularity": "MONTHLY", "Metrics": ["x"]}
    [costs] = await desk.fetch(request(f"http://{aws.host}/", "POST", json.dumps(period), HOLE, target))
    assert "ResultsByTime" in costs.json

    await set_keys("s3")
    bucket = f"http://{aws.host}/reports"
    puts = [request(bucket, "PUT", None, HOLE), request(f"{bucket}/q1.txt", "PUT", "sales", HOLE)]
    *_, fetched = await desk.fetch(*puts, request(f"{bucket}/q1.txt", authorization=HOLE), writes=True)
    assert fetched.text == "sales"

    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", f"http://{aws.host}/")
    role = Options(role_arn=aws.role_arn, service="sts")
    await desk.set("", aws.host, site.host, kind="aws", options=role)
    assert "did not let KEY assume its role" in (await desk.fetch(aws.action("GetCallerIdentity")))[0].text

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", aws.key_id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", aws.key)
    identity, echoed = await desk.fetch(aws.action("GetCallerIdentity"), request(site.url, authorization=HOLE))
    assert "assumed-role/reader/tendril-KEY" in identity.text
    assert aws.key_id not in str(site.seen[-1].headers)
    assert echoed.json["headers"]["x-amz-security-token"] == HOLE


async def test_the_bots_own_identity_serves_only_an_admins_role(desk):
    with pytest.raises(Refusal, match="needs an access-key-id with its key, or a role-arn"):
        await desk.set("", "sts.amazonaws.com", kind="aws")
    role = {"kind": "aws", "options": Options(role_arn="arn:aws:iam::123456789012:role/reader")}
    with pytest.raises(Refusal, match="only an admin"):
        await desk.vault.set(dm(ANA), "KEY", "", ["sts.amazonaws.com"], shared=False, **role)
    assert await desk.vault.set(dm(ADMIN), "KEY", "", ["sts.amazonaws.com"], shared=True, **role)


def scope_of(url):
    return aws_services.scope_of(URL(url), Secret("T1", "", "KEY", "", (), False, b""))


@pytest.mark.parametrize(
    ("host", "service", "region"),
    [
        ("ce.us-east-1.amazonaws.com", "ce", "us-east-1"),
        ("iam.amazonaws.com", "iam", "us-east-1"),
        ("monitoring.eu-west-1.amazonaws.com", "monitoring", "eu-west-1"),
        ("my.bucket.s3.dualstack.eu-west-1.amazonaws.com", "s3", "eu-west-1"),
        ("bucket.s3-eu-west-1.amazonaws.com", "s3", "eu-west-1"),
        ("abc.execute-api.us-gov-west-1.amazonaws.com", "execute-api", "us-gov-west-1"),
        ("search-logs.eu-west-1.es.amazonaws.com", "es", "eu-west-1"),
        ("bedrock-runtime.us-west-2.amazonaws.com", "bedrock", "us-west-2"),
        ("api.pricing.us-east-1.amazonaws.com", "pricing", "us-east-1"),
        ("abc.lambda-url.eu-west-1.on.aws", "lambda", "eu-west-1"),
        ("eu-west-1.s3.amazonaws.com", "s3", "us-east-1"),
        ("logs.us-west-2.s3.eu-west-1.amazonaws.com", "s3", "eu-west-1"),
        ("point-123456789012.s3-accesspoint.eu-west-1.amazonaws.com", "s3", "eu-west-1"),
        ("123456789012.s3-control.eu-west-1.amazonaws.com", "s3", "eu-west-1"),
        ("b--usw2-az1--x-s3.s3express-usw2-az1.us-west-2.amazonaws.com", "s3express", "us-west-2"),
        ("vpce-0a1b-2c3d.ec2.eu-west-1.vpce.amazonaws.com", "ec2", "eu-west-1"),
        ("streams.dynamodb.eu-west-1.amazonaws.com", "dynamodb", "eu-west-1"),
        ("data-servicediscovery.eu-west-1.amazonaws.com", "servicediscovery", "eu-west-1"),
        ("abc-ats.iot.eu-west-1.amazonaws.com", "iotdata", "eu-west-1"),
        ("abc.appsync-api.eu-west-1.amazonaws.com", "appsync", "eu-west-1"),
        ("abc.eu-west-1.aoss.amazonaws.com", "aoss", "eu-west-1"),
        ("runtime.lex.eu-west-1.amazonaws.com", "lex", "eu-west-1"),
        ("metering.marketplace.eu-west-1.amazonaws.com", "aws-marketplace", "eu-west-1"),
        ("email.eu-west-1.amazonaws.com", "ses", "eu-west-1"),
        ("iam.us-gov.amazonaws.com", "iam", "us-gov-west-1"),
        ("route53.amazonaws.com.cn", "route53", "cn-northwest-1"),
    ],
)
def test_a_host_tells_its_service_and_region(host, service, region):
    scope = scope_of(f"https://{host}/")
    assert (scope.service.signing_name, scope.region) == (service, region)


@pytest.mark.parametrize(
    ("is_read", "line", "target", "body"),
    [
        (True, "GET ec2/?Action=DescribeInstances", "", ""),
        (False, "GET ec2/?Action=TerminateInstances", "", ""),
        (True, "POST ec2/", "", "Action=DescribeInstances"),
        (False, "POST ec2/?Action=DescribeInstances", "", "%41ction=TerminateInstances"),
        (False, "POST ec2/", "", ""),
        (False, "POST ec2/", "", "Action=DescribeInstances&" + "x" * 100_000),
        (True, "POST dynamodb/", "DynamoDB_20120810.BatchGetItem", "{}"),
        (False, "POST dynamodb/", "DynamoDB_20120810.DeleteItem", "{}"),
        (False, "POST sts/", "", "Action=GetSessionToken"),
        (False, "POST secretsmanager/", "secretsmanager.GetSecretValue", "{}"),
        (True, "POST batch/v1/describejobs", "", "{}"),
        (False, "POST batch/v1/canceljob", "Batch.DescribeJobs", "{}"),
        (True, "GET s3/bucket/key", "", ""),
        (True, "GET s3/bucket?list-type=2", "", ""),
        (True, "POST s3/bucket/key?select&select-type=2", "", ""),
        (False, "POST s3/bucket/key?select&select-type=2&uploadId=1", "", ""),
        (False, "GET s3/bucket?session", "", ""),
        (False, "GET bucket.s3/?session", "", ""),
        (True, "POST dynamodb/", "DynamoDB_20120810.Query", "{}"),
        (True, "POST dynamodb/", "DynamoDB_20120810.Scan", "{}"),
        (False, "POST dynamodb/", "DynamoDB_20120810.ExecuteStatement", "{}"),
        (True, "POST logs/", "Logs_20140328.FilterLogEvents", "{}"),
        (True, "POST logs/", "Logs_20140328.StartQuery", "{}"),
        (True, "POST cloudtrail/", "CloudTrail_20131101.LookupEvents", "{}"),
        (True, "POST rds/", "", "Action=DescribeDBInstances"),
        (True, "POST iam/", "", "Action=GetAccountPasswordPolicy"),
        (False, "POST sqs/", "AmazonSQS.ReceiveMessage", "{}"),
        (False, "POST ssm/", "AmazonSSM.GetParametersByPath", "{}"),
        (False, "POST api.ecr/", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken", "{}"),
        (False, "POST lightsail/", "Lightsail_20161128.GetBucketAccessKeys", "{}"),
        (False, "POST lightsail/", "Lightsail_20161128.GetRelationalDatabaseMasterUserPassword", "{}"),
        (False, "POST codepipeline/", "CodePipeline_20150709.GetJobDetails", "{}"),
        (False, "POST cognito-idp/", "AWSCognitoIdentityProviderService.DescribeUserPoolClient", "{}"),
        (False, "POST cognito-idp/", "AWSCognitoIdentityProviderService.DescribeIdentityProvider", "{}"),
        (True, "GET apigateway/restapis", "", ""),
        (False, "GET apigateway/apikeys?includeValues=true", "", ""),
        (False, "GET apigateway//apikeys/", "", ""),
        (False, "GET appsync/v1/apis/abc/apikeys", "", ""),
        (False, "GET connect/user/federate/abc", "", ""),
        (False, "DELETE s3/bucket/key?Action=GetObject", "", ""),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_read_changes_nothing_and_returns_no_credentials(is_read, line, target, body):
    method, _, address = line.partition(" ")
    url = "https://" + address.replace("/", ".us-east-1.amazonaws.com/", 1)
    headers = CIMultiDict({"X-Amz-Target": target} if target else {})
    assert aws_services.is_read(Outgoing(method, URL(url), headers, body.encode()), scope_of(url).service) == is_read


def test_a_url_is_sent_in_the_spelling_that_aws_signs():
    url = "https://bucket.s3.amazonaws.com/a(1).txt?prefix=a/b+c&versions"
    unsigned = Outgoing("GET", URL(url, encoded=True), CIMultiDict())
    signed = signing.signed(unsigned, signing.Keys("dummy", "dummy"), scope_of(url))
    assert signed.url.raw_path_qs == "/a%281%29.txt?prefix=a%2Fb%20c&versions="
