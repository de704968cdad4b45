import { createRoot } from "react-dom/client";
import { mount } from "svelte";
import { createApp } from "vue";
import App from "./App.jsx";
import Hours from "./Hours.svelte";
import Offer from "./Offer.vue";

createRoot(document.getElementById("react")).render(<App />);
createApp(Offer, { text: "Free delivery" }).mount("#vue");
mount(Hours, { target: document.getElementById("svelte"), props: { text: "Open until six" } });
