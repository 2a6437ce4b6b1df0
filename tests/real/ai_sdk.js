// A streamed tool loop and a structured output, with the AI SDK's defaults.
import { createOpenAI } from "@ai-sdk/openai";
import { Output, generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [baseURL, name] = process.argv.slice(2);
const model = createOpenAI({ baseURL, apiKey: "alice-secret" })(name);
const city = z.object({ city: z.string() });
const weather = tool({ inputSchema: city, execute: async (input) => `sunny in ${input.city}` });
const loop = streamText({ model, prompt: "Weather?", tools: { weather }, stopWhen: stepCountIs(3) });
const text = await loop.text;
const { output } = await generateText({ model, prompt: "Where?", output: Output.object({ schema: city }) });
console.log(JSON.stringify([text, output.city]));
