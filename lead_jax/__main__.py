from lead_jax.cli.main import main

main()
