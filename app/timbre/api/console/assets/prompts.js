// Prompts to read aloud. The model is text-independent, so any other speech works too.

export const ENROLLMENT_PROMPTS = [
  "On quiet mornings the old ferry crosses the bay before the fog has lifted. The captain pours his coffee, checks " +
    "the weather, and waves to the children fishing from the wooden pier, while the village slowly wakes behind them.",
  "My neighbor grows peppers, beans and huge yellow sunflowers on her roof. Every evening in June she carries " +
    "the water up six flights of stairs, and she says that the view over the city is worth each one of the steps.",
];

export const PROBE_PROMPTS = [
  "A bright red kite rose above the beach, and everyone stopped for a moment to watch it climb into the evening sky.",
  "We took the early train through the mountains, and reached the little station just in time for a late breakfast.",
  "The library on the corner stays open until nine, so there is plenty of time to choose another book for the journey.",
];
