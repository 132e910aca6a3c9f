"""Who signs in the tests, and the settings that ask for it."""

WORKFLOW = (
    "https://github.com/huggingface/kernels-community/.github/workflows/build.yaml@refs/heads/main"
)
OTHER = "https://github.com/example/kernels/.github/workflows/build.yaml@refs/heads/main"
REQUIRED = 'require-signatures = true\nsigstore-trust-root = "root.json"\n'
