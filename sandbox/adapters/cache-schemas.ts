// Has the provider at the given path write the schemas that a lane needs beside itself, for the runner's bundle.
import { TerraformProvider } from "./terraform-client";

async function cacheSchemas(google: TerraformProvider): Promise<void> {
  try {
    for (const type of ["provider", "google_compute_instance", "google_iam_policy"]) await google.schema(type);
  } finally {
    await google.stop();
  }
}

void cacheSchemas(new TerraformProvider(String(process.argv[2])));
