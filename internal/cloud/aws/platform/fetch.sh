ask() { curl --fail --silent --show-error --noproxy '*' --max-time 10 "$@"; }
field() { printf '%s\n' "$keys" | tr ',' '\n' | sed -n "s/.*\"$1\" *: *\"\([^\"]*\)\".*/\1/p"; }
token=$(ask -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' "$metadata/latest/api/token") || return 1
roles=$metadata/latest/meta-data/iam/security-credentials/
role=$(ask -H "X-aws-ec2-metadata-token: $token" "$roles") || { echo "the instance has no role"; return 1; }
keys=$(ask -H "X-aws-ec2-metadata-token: $token" "$roles$role") || return 1
# The keys go through a pipe, since anybody can read arguments. Older curls leave out the digest of the empty body.
printf 'user = "%s:%s"\nheader = "x-amz-security-token: %s"\n' "$(field AccessKeyId)" "$(field SecretAccessKey)" "$(field Token)" |
	curl --config - --aws-sigv4 "aws:amz:$region:s3" --fail --silent --show-error --connect-timeout 5 --speed-time 30 \
		-H 'x-amz-content-sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855' --output "$2" "$1"
